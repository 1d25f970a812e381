"""Print orbital's SQL for boosted trees on `adult`, over the table `people`.

    python benchmarks/orbital_peer.py DATA_FOLDER/adult/samples.csv.gz

`compiled.py` runs it in an environment of its own. The forest is about as accurate as our model.
"""

import sys

import orbital
import orbital.types
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder


def main() -> None:
    rows = pd.read_csv(sys.argv[1]).query("split == 'train'")
    features = rows.drop(columns=["id", "split", "income"])
    numbers = list(features.select_dtypes("number"))
    texts = [name for name in features if name not in numbers]
    features = features.astype(dict.fromkeys(numbers, float)).fillna("")
    columns = ColumnTransformer(
        [("texts", OneHotEncoder(handle_unknown="ignore"), texts)],
        remainder="passthrough",
    )
    forest = GradientBoostingClassifier(
        n_estimators=120, learning_rate=0.2, max_depth=5, random_state=0
    )
    pipeline = Pipeline([("columns", columns), ("forest", forest)])
    pipeline.fit(features, (rows["income"] == ">50K").astype(int))
    types = {
        name: orbital.types.StringColumnType()
        if name in texts
        else orbital.types.DoubleColumnType()
        for name in features
    }
    parsed = orbital.parse_pipeline(
        pipeline, features=types | {"id": orbital.types.Int64ColumnType(passthrough=True)}
    )
    projection = orbital.ResultsProjection(["id"])
    print(orbital.export_sql("people", parsed, dialect="postgres", projection=projection))


if __name__ == "__main__":
    main()
