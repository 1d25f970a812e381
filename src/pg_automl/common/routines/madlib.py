"""MADlib's calls, and our own names for some of them."""

from dataclasses import replace

from pg_automl.common.routines.declaration import Argument, Routine, optional, required
from pg_automl.common.routines.searching import ROW_ARGUMENTS

_LOAD_MODEL = Routine(
    name="load_model",
    handler="madlib.backend.architectures.load_model",
    arguments=[
        *required("keras_model_arch_table"),
        *required("model_arch", type="json"),
        *optional("model_weights", type="bytea"),
        *optional("name", "description"),
    ],
    restricted=True,
    comment=(
        "Adds a family or a Keras model, with any starting weights, to an architecture table."
    ),
)
_DELETE_MODEL = Routine(
    name="delete_model",
    handler="madlib.backend.architectures.delete_model",
    arguments=[*required("keras_model_arch_table"), *required("model_id", type="integer")],
    restricted=True,
    comment="Removes an architecture, and the table with its last one.",
)


def _predictions(pred_type: Argument, kept: str) -> list[Routine]:
    """Return the forms of the two calls for one type of `pred_type`."""
    return [
        Routine(
            name="madlib_keras_predict",
            handler="madlib.backend.predict.madlib_keras_predict",
            arguments=[
                *required("model_table", "test_table", "id_col", "independent_varname"),
                *required("output_table"),
                pred_type,
                *optional("use_gpus", type="boolean", default="false"),
                *optional("mst_key", type="integer"),
            ],
            restricted=True,
            comment=f"Predicts with a trained model: {kept}.",
        ),
        Routine(
            name="madlib_keras_predict_byom",
            handler="madlib.backend.predict.madlib_keras_predict_byom",
            arguments=[
                *required("model_arch_table"),
                *required("model_id", type="integer"),
                *required("test_table", "id_col", "independent_varname", "output_table"),
                pred_type,
                *optional("use_gpus", type="boolean"),
                *optional("class_values", type="text[]"),
                *optional("normalizing_const", type="float8"),
                *optional("dependent_count", type="integer", default="1"),
            ],
            restricted=True,
            comment=f"Predicts with a Keras model of an architecture table: {kept}.",
        ),
    ]


ROUTINES = (
    Routine(
        name="train_test_split",
        handler="madlib.backend.split.train_test_split",
        arguments=[
            *required("source_table", "output_table"),
            *required("train_proportion", type="float8"),
            *optional("test_proportion", type="float8"),
            *optional("grouping_cols", "target_cols"),
            *optional("with_replacement", type="boolean", default="false"),
            *optional("separate_output_tables", type="boolean", default="false"),
        ],
        restricted=True,
        comment=(
            "Splits a table at random into training and test rows, in exact shares of each group."
        ),
    ),
    Routine(
        name="training_preprocessor_dl",
        handler="madlib.backend.preprocessing.training_preprocessor_dl",
        arguments=[
            *required("source_table", "output_table", "dependent_varname"),
            *required("independent_varname"),
            *optional("buffer_size", type="integer"),
            *optional("normalizing_const", type="real", default="1.0"),
            *optional("num_classes", type="integer[]"),
            *optional("distribution_rules"),
        ],
        restricted=True,
        comment="Packs training rows into shuffled buffers, with one-hot labels.",
    ),
    Routine(
        name="validation_preprocessor_dl",
        handler="madlib.backend.preprocessing.validation_preprocessor_dl",
        arguments=[
            *required("source_table", "output_table", "dependent_varname"),
            *required("independent_varname", "training_preprocessor_table"),
            *optional("buffer_size", type="integer"),
            *optional("distribution_rules"),
        ],
        restricted=True,
        comment="Packs validation rows with the classes and the constant of packed training rows.",
    ),
    Routine(
        name="gpu_configuration",
        handler="madlib.backend.gpus.gpu_configuration",
        arguments=[*required("output_table"), *optional("source")],
        restricted=True,
        comment="Writes the GPUs that the segments hold into a new table.",
    ),
    _LOAD_MODEL,
    replace(_LOAD_MODEL, name="load_keras_model", comment="MADlib's name for load_model."),
    _DELETE_MODEL,
    replace(_DELETE_MODEL, name="delete_keras_model", comment="MADlib's name for delete_model."),
    Routine(
        name="generate_model_configs",
        handler="madlib.backend.selection.generate_model_configs",
        arguments=[
            *required("model_arch_table", "model_selection_table"),
            *required("model_id_list", type="integer[]"),
            *required("compile_params_grid", "fit_params_grid"),
            *optional("search_type", default="'grid'"),
            *optional("num_configs", "random_state", type="integer"),
            *optional("object_table"),
        ],
        restricted=True,
        comment="Adds a whole grid, or random points of it, to a model-selection table.",
    ),
    Routine(
        name="load_model_selection_table",
        handler="madlib.backend.selection.load_model_selection_table",
        arguments=[
            *required("model_arch_table", "model_selection_table"),
            *required("model_id_list", type="integer[]"),
            *required("compile_params_list", "fit_params_list", type="varchar[]"),
            *optional("object_table"),
        ],
        restricted=True,
        comment="Writes every combination of some models and parameter strings into a new table.",
    ),
    Routine(
        name="load_custom_function",
        handler="madlib.backend.functions.load_custom_function",
        arguments=[*required("object_table", "object", "name"), *optional("description")],
        restricted=True,
        comment="Adds a loss or metric, as Python source over torch tensors. For superusers only.",
    ),
    Routine(
        name="load_custom_function",
        handler="madlib.backend.functions.load_custom_function",
        arguments=[
            *required("object_table"),
            *required("object", type="bytea"),
            *required("name"),
            *optional("description"),
        ],
        restricted=True,
        comment="Adds a loss or metric, as Python source in UTF-8. For superusers only.",
    ),
    Routine(
        name="load_top_k_accuracy_function",
        handler="madlib.backend.functions.load_top_k_accuracy_function",
        arguments=[*required("object_table"), *required("k", type="integer")],
        restricted=True,
        comment="Adds the metric top_<k>_accuracy. For superusers only.",
    ),
    Routine(
        name="delete_custom_function",
        handler="madlib.backend.functions.delete_custom_function",
        arguments=[*required("object_table"), *required("id", type="integer")],
        restricted=True,
        comment="Removes a custom function, and the table with its last one. For superusers only.",
    ),
    Routine(
        name="delete_custom_function",
        handler="madlib.backend.functions.delete_custom_function",
        arguments=required("object_table", "name"),
        restricted=True,
        comment="Removes a custom function by its name. For superusers only.",
    ),
    Routine(
        name="fit_model",
        handler="madlib.backend.fit.fit_model",
        arguments=[
            *required("source_table", "model", "model_arch_table"),
            *required("model_id", type="integer"),
            *required("compile_params", "fit_params"),
            *required("num_iterations", type="integer"),
            *optional("use_gpus", type="boolean"),
            *optional("validation_table"),
            *optional("metrics_compute_frequency", type="integer"),
            *optional("warm_start", type="boolean"),
            *optional("name", "description", "object_table"),
            *ROW_ARGUMENTS,
        ],
        restricted=True,
        comment="Trains one configuration on packed or ordinary rows.",
    ),
    Routine(
        name="madlib_keras_fit",
        handler="madlib.backend.fit.madlib_keras_fit",
        arguments=[
            *required("source_table", "model", "model_arch_table"),
            *required("model_id", type="integer"),
            *required("compile_params", "fit_params"),
            *required("num_iterations", type="integer"),
            *optional("use_gpus", type="boolean", default="false"),
            *optional("validation_table"),
            *optional("metrics_compute_frequency", type="integer"),
            *optional("warm_start", type="boolean"),
            *optional("name", "description", "object_table"),
        ],
        restricted=True,
        comment="Trains one configuration on packed rows, as MADlib does.",
    ),
    Routine(
        name="fit_multiple_models",
        handler="madlib.backend.fit.fit_multiple_models",
        arguments=[
            *required("source_table", "model_output_table", "model_selection_table"),
            *required("num_iterations", type="integer"),
            *optional("use_gpus", type="boolean"),
            *optional("validation_table"),
            *optional("metrics_compute_frequency", type="integer"),
            *optional("warm_start", type="boolean", default="false"),
            *optional("name", "description"),
            Argument("use_caching", "boolean", "false", unused=True),
            *ROW_ARGUMENTS,
        ],
        restricted=True,
        comment="Trains every configuration of a model-selection table on packed or ordinary rows.",
    ),
    Routine(
        name="madlib_keras_fit_multiple_model",
        handler="madlib.backend.fit.madlib_keras_fit_multiple_model",
        arguments=[
            *required("source_table", "model_output_table", "model_selection_table"),
            *required("num_iterations", type="integer"),
            *optional("use_gpus", type="boolean", default="false"),
            *optional("validation_table"),
            *optional("metrics_compute_frequency", type="integer"),
            *optional("warm_start", type="boolean", default="false"),
            *optional("name", "description"),
            Argument("use_caching", "boolean", "false", unused=True),
        ],
        restricted=True,
        comment=(
            "Trains every configuration of a model-selection table on packed rows, as MADlib does."
        ),
    ),
    Routine(
        name="madlib_keras_automl",
        handler="madlib.backend.automl.madlib_keras_automl",
        arguments=[
            *required("source_table", "model_output_table", "model_arch_table"),
            *required("model_selection_table"),
            *required("model_id_list", type="integer[]"),
            *required("compile_params_grid", "fit_params_grid"),
            *optional("automl_method", default="'hyperband'"),
            *optional("automl_params"),
            *optional("random_state", type="integer"),
            *optional("object_table"),
            *optional("use_gpus", type="boolean", default="false"),
            *optional("validation_table"),
            *optional("metrics_compute_frequency", type="integer"),
            *optional("name", "description"),
            Argument("use_caching", "boolean", "false", unused=True),
        ],
        restricted=True,
        comment="Searches as automl_fit does, with MADlib's defaults and only its tables.",
    ),
    Routine(
        name="madlib_keras_evaluate",
        handler="madlib.backend.predict.madlib_keras_evaluate",
        arguments=[
            *required("model_table", "test_table", "output_table"),
            *optional("use_gpus", type="boolean"),
            *optional("mst_key", type="integer"),
        ],
        restricted=True,
        comment="Writes a model's loss and first metric on packed rows into a new table.",
    ),
    *_predictions(
        Argument("pred_type", default="'prob'"), "every class (prob) or the best (response)"
    ),
    *_predictions(Argument("pred_type", "integer", tag="top"), "the likeliest so many classes"),
    *_predictions(
        Argument("pred_type", "float8", tag="threshold"), "the classes above a probability"
    ),
)
