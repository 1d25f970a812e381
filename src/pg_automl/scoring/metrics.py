"""Metrics from sums that can be added up, so that scoring can hop from shard to shard."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.encoder import Encoder
from pg_automl.hyperparameters.metrics import LIFETIME_METRICS, NUMBER_METRICS, is_row_function
from pg_automl.scoring import lifetimes
from pg_automl.scoring.losses import by_function, row_losses
from pg_automl.scoring.postprocessor import Postprocessor

Sums = dict[str, list[Tensor]]
"""Each is one running total. Only "ranking" keeps rows, until they become a "histogram"; and
"lifetimes", until a sample takes their place."""

_RANKING_METRICS = {"auc", "average_precision"}
_CONFUSION_CLASSES = 50
"""A larger confusion matrix is too big to store with each evaluation, or to read."""
_RANKING_VALUES = 1 << 20
"""Beyond this the scores for AUC become a histogram, which bounds their memory."""
_RANKING_PARTS = 64
"""More batches of scores are joined, to keep a checkpoint simple."""
_HISTOGRAM_CELLS = 1 << 17
"""The classes share these. With cells so fine, ties barely move an AUC."""
_FEWEST_CELLS = 256
"""Each class gets at least so many cells, however many classes there are."""
_LARGEST_LOGIT = 20.0
"""Beyond it a probability is within 2e-9 of 0 or 1."""


def merge(sums: Sums, more: Sums) -> None:
    for name, values in more.items():
        if name in ("ranking", "lifetimes") or name not in sums:
            sums.setdefault(name, []).extend(values)
        else:
            sums[name] = [sums[name][0] + values[0]]
    parts = sums.get("ranking", [])
    if sum(part.numel() for part in parts) > _RANKING_VALUES:
        merge(sums, {"histogram": [_histogram(torch.cat(sums.pop("ranking")))]})
    elif len(parts) > _RANKING_PARTS:
        sums["ranking"] = [torch.cat(parts)]
    parts = sums.get("lifetimes", [])
    if sum(map(len, parts)) > 2 * lifetimes.MOST_ROWS:
        sums["lifetimes"] = [lifetimes.resampled(torch.cat(parts))]
    elif len(parts) > _RANKING_PARTS:
        sums["lifetimes"] = [torch.cat(parts)]


class Scorer:
    def __init__(
        self,
        encoder: Encoder,
        postprocessor: Postprocessor,
        loss_weights: Sequence[float],
        wanted: Collection[str],
    ) -> None:
        """`wanted` names the metrics that must be there; cheap ones come regardless."""
        self._heads = postprocessor.heads
        self._widths = postprocessor.widths
        self._loss_weights = loss_weights
        self._targets = encoder.targets if self._heads else ()
        self._columns = [target.head.target_columns for target in self._targets]
        kinds = {target.kind for target in self._targets} - {"lifetime"}
        measures = {name.partition(":")[0] for name in wanted}
        self._classes = bool(kinds) and self._targets[0].kind != "number"
        self._numbers = bool(kinds - {"class"} or (kinds and measures & set(NUMBER_METRICS)))
        self._functions = sorted(set(filter(is_row_function, wanted)))
        self._ranking = bool(measures & _RANKING_METRICS)
        self._of_lifetimes = [name for name in wanted if name.startswith(LIFETIME_METRICS)]

    def tally(
        self,
        predictions: Tensor,
        targets: Tensor,
        weights: Tensor | None,
        guesses: Tensor | None = None,
        loss_only: bool = False,
    ) -> Sums:
        """Return the sums of one batch.

        Predictions are a `Postprocessor`'s, and targets a `Batch`'s. `guesses` are the classes
        chosen, where those are not simply the likeliest.
        """
        targets = targets.cpu().double()
        weights = torch.ones(len(targets)) if weights is None else weights.cpu()
        weights = weights.double()
        if not self._heads:
            return {"loss": [torch.stack([predictions[:, 0] @ weights, weights.sum()])[None]]}
        by_head = predictions.split(self._widths, -1)
        by_target = targets.split(self._columns, -1)
        losses = []
        errors = []
        for postprocessor, predicted, actual in zip(self._heads, by_head, by_target, strict=True):
            counted = weights
            classes = postprocessor.head.kind == "class"
            if classes:  # a class that the model lacks has no finite loss
                counted = weights * (actual[:, 0] >= 0)
                actual = actual.nan_to_num().clamp_min(0)
            rows, present = row_losses(postprocessor, predicted[None], actual, read_out=True)
            total = counted.sum() if present is None else counted @ present
            losses.append(torch.stack([rows[0] @ counted, total]))
            if loss_only:
                continue
            if self._numbers and classes:
                hot = torch.nn.functional.one_hot(actual[:, 0].long(), postprocessor.head.width)
                errors.append(_error_sums(predicted, hot.double(), counted))
            elif self._numbers and postprocessor.scaler.log:
                errors.append(_error_sums(predicted, postprocessor.scaler.undo(actual), weights))
            elif self._numbers:  # about the center, so that the variance keeps its digits
                scaler = postprocessor.scaler
                center = scaler.center
                errors.append(
                    _error_sums(predicted - center, actual * scaler.scale, weights, center)
                )
        sums = {"loss": [torch.stack(losses)]}
        if loss_only:
            return sums
        if self._functions:
            sums["functions"] = [self._function_sums(by_head[0], by_target[0], weights)]
        if errors:
            sums["errors"] = [torch.cat(errors, 1)]
        if self._of_lifetimes:
            sums["lifetimes"] = [lifetimes.kept_rows(predictions, targets, weights)]
        if self._classes:
            sums |= self._class_sums(by_head[0], by_target[0], weights, guesses)
        return sums

    def measures(self, sums: Sums) -> dict[str, float]:
        """Return all that the sums give.

        An undefined metric, such as AUC on one class, is left out.
        """
        totals, counts = sums["loss"][0].numpy().T
        with np.errstate(all="ignore"):
            means = np.where(counts > 0, totals / counts, 0.0)
            loss = float(means @ self._loss_weights if self._heads else means[0])
            found: dict[str, float] = {} if self._heads else {"reconstruction_error": loss}
            if "classes" in sums:
                found |= _class_measures(sums, self._class_names())
            if "lifetimes" in sums:
                scaler = self._heads[0].lifetimes
                assert scaler is not None
                rows = torch.cat(sums["lifetimes"])
                found |= lifetimes.lifetime_measures(rows, scaler, self._of_lifetimes)
            if "functions" in sums:
                totals, counts = sums["functions"][0].numpy().T
                found |= dict(zip(self._functions, totals / counts, strict=True))
            if "errors" in sums:
                names = [part for target in self._targets for part in target.parts]
                found |= _number_measures(sums["errors"][0].numpy(), names)
        finite = {name: float(value) for name, value in found.items() if math.isfinite(value)}
        return {"loss": loss, **finite}

    @staticmethod
    def confusion(sums: Sums) -> list[list[float]] | None:
        return sums["confusion"][0][:-1].tolist() if "confusion" in sums else None

    def _function_sums(self, predicted: Tensor, actual: Tensor, weights: Tensor) -> Tensor:
        """Return (functions, 2): each one's weighted sum on the first target, and its weight."""
        if self._heads[0].head.kind == "class":
            weights = weights * (actual[:, 0] >= 0)
            actual = actual.nan_to_num().clamp_min(0)
        sums = []
        for name in self._functions:
            rows, present = by_function(name, self._heads[0], predicted[None], actual)
            total = weights.sum() if present is None else weights @ present
            sums.append(torch.stack([rows[0] @ weights, total]))
        return torch.stack(sums)

    def _class_names(self) -> list[str]:
        target = self._targets[0]
        return target.parts if target.labels else list(map(str, range(max(target.head.width, 2))))

    def _class_sums(
        self, probabilities: Tensor, actual: Tensor, weights: Tensor, guesses: Tensor | None
    ) -> Sums:
        if probabilities.shape[1] == 1:
            probabilities = torch.cat([1 - probabilities, probabilities], 1)
            actual = torch.cat([1 - actual, actual], 1)
        count = probabilities.shape[1]
        labels = actual[:, 0].long() if self._targets[0].kind == "class" else actual.argmax(1)
        known = labels >= 0
        chance = probabilities.gather(1, labels.clamp_min(0)[:, None])[:, 0].clamp_min(1e-15)
        log_loss = torch.stack([-chance.log() @ (weights * known), weights @ known.double()])
        labels = labels.where(known, count)  # classes that the model lacks share a last place
        guesses = probabilities.argmax(1) if guesses is None else guesses
        tallies = ((labels, weights * (guesses == labels)), (labels, weights), (guesses, weights))
        classes = torch.stack([index.bincount(weight, count + 1) for index, weight in tallies])
        sums = {"classes": [classes], "log_loss": [log_loss]}
        if count <= _CONFUSION_CLASSES:
            cells = (labels * count + guesses).bincount(weights, (count + 1) * count)
            sums["confusion"] = [cells.view(count + 1, count)]
        if self._ranking:
            sums["ranking"] = [torch.column_stack([labels, weights, probabilities])]
        return sums


def _error_sums(
    predicted: Tensor, actual: Tensor, weights: Tensor, center: Tensor | float = 0.0
) -> Tensor:
    """Return (7, targets) of weighted sums. `center` has been taken from both kinds of values.

    They are of 1, error, error², |error|, actual, actual² and |actual + center|.
    """
    present = ~actual.isnan()
    actual = actual.nan_to_num(0.0)
    errors = predicted - actual
    of_errors = [torch.ones_like(errors), errors, errors.square(), errors.abs()]
    terms = torch.stack([*of_errors, actual, actual.square(), (actual + center).abs()])
    return weights @ terms.where(present, 0.0)


def _number_measures(sums: np.ndarray, names: list[str]) -> dict[str, float]:
    """Return each target's metrics from `_error_sums`, and their plain means over the targets."""
    bias, mse, mae, mean, square, size = sums[1:] / sums[0]
    variance = square - mean**2
    # R² is undefined for a constant target, whose computed variance is only rounding.
    r2 = np.where(variance > 1e-12 * square, 1 - mse / variance, np.nan)
    found = {}
    wape = np.where(size > 1e-6 * np.sqrt(square), mae / size, np.nan)  # so is it for all zeros
    measures = {"mse": mse, "rmse": np.sqrt(mse), "mae": mae, "r2": r2, "wape": wape, "bias": bias}
    for measure, values in measures.items():
        defined = values[~np.isnan(values)]
        found[measure] = defined.mean() if len(defined) else math.nan
        found |= {f"{measure}:{name}": value for name, value in zip(names, values, strict=True)}
    return found


def _class_measures(sums: Sums, names: list[str]) -> dict[str, float]:
    hits, actual, guessed = sums["classes"][0].numpy()
    total = actual.sum()
    log_loss, known = sums["log_loss"][0].numpy()
    recall = np.nan_to_num(hits / actual)
    f1 = np.nan_to_num(2 * hits / (actual + guessed))
    found = {
        "accuracy": hits.sum() / total,
        "balanced_accuracy": recall.sum() / np.count_nonzero(actual),
        "f1_macro": f1.sum() / np.count_nonzero(actual + guessed),
        "f1_micro": hits.sum() / total,
        "f1_weighted": f1 @ actual / total,
    }
    if "ranking" in sums or "histogram" in sums:
        positives = [1] if len(names) == 2 else np.flatnonzero(actual[:-1]).tolist()
        areas = ranking_areas(*_rankings(sums, positives)) if positives else [[np.nan], [np.nan]]
        found["auc"], found["average_precision"] = np.mean(areas, axis=1)
    found["log_loss"] = log_loss / known
    per_class = {
        "precision": np.nan_to_num(hits / guessed),
        "recall": recall,
        "f1": f1,
        "tp": hits,
        "fp": guessed - hits,
        "tn": total - actual - guessed + hits,
        "fn": actual - hits,
    }
    for index, name in enumerate(names):
        found |= {f"{measure}:{name}": values[index] for measure, values in per_class.items()}
    return found


def _histogram(rows: Tensor) -> Tensor:
    """Return (classes, 2, cells): the weight of other rows and of the class's own, by logit."""
    labels = rows[:, :1]
    weights = rows[:, 1:2]
    probabilities = rows[:, 2:]
    classes = torch.arange(probabilities.shape[1])
    cells = max(_HISTOGRAM_CELLS // len(classes), _FEWEST_CELLS)
    share = probabilities.clamp(0, 1).logit().nan_to_num() / (2 * _LARGEST_LOGIT) + 0.5
    index = (2 * classes + (labels == classes)) * cells + (share.clamp(0, 1) * (cells - 1)).long()
    totals = index.flatten().bincount(weights.expand_as(index).flatten(), 2 * len(classes) * cells)
    return totals.view(len(classes), 2, cells)


def _rankings(sums: Sums, classes: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a row for each class: scores, the weight of its own rows at each, and of others."""
    if "histogram" not in sums:
        rows = torch.cat(sums["ranking"]).numpy().T
        own = rows[0] == np.array(classes)[:, None]
        return rows[2:][classes], rows[1] * own, rows[1] * ~own
    totals = sums["histogram"][0]
    if "ranking" in sums:
        totals = totals + _histogram(torch.cat(sums["ranking"]))
    others, own = totals[classes].numpy().swapaxes(0, 1)
    return np.indices(own.shape)[1], own, others


def ranking_areas(scores: np.ndarray, own: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    """Return each class's area under the ROC curve, and its average precision."""
    order = np.arange(len(scores))[:, None], np.argsort(-scores)
    scores = scores[order]
    true = own[order].cumsum(1)
    false = others[order].cumsum(1)
    # The curve moves only where a run of equal scores ends.
    tied = scores[:, :-1] == scores[:, 1:]
    for totals in (true, false):
        totals[:, :-1][tied] = 0
        np.maximum.accumulate(totals, axis=1, out=totals)
    true_gains = np.diff(true, prepend=0)
    false_gains = np.diff(false, prepend=0)
    auc = (false_gains * (true - true_gains / 2)).sum(1) / (true[:, -1] * false[:, -1])
    precision = np.where(true > 0, true / (true + false), 0)
    return [auc, (true_gains * precision).sum(1) / true[:, -1]]
