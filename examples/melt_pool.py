"""Signals: an alloy's composition, from a 5-channel pyrometer signal and 4 machine settings.

The data is generated here from made-up formulas. It has the shape of melt-pool monitoring in
laser metal printing, and says nothing about real alloys.

    python examples/melt_pool.py "$(pg-automl dsn)"

Each run replaces the schema example_melt_pool.
"""

import argparse

import numpy as np
import psycopg

from pg_automl.client import AutoML

METALS = ("nickel", "titanium", "chromium")
WAVELENGTHS = np.array([0.65, 0.8, 0.95, 1.3, 1.55])  # micrometres, one for each channel
EMISSIVITY = np.array(
    [[0.9, 0.7, 0.5, 0.4, 0.3], [0.4, 0.6, 0.9, 0.6, 0.4], [0.3, 0.4, 0.5, 0.8, 0.9]]
)


def pyrometer(
    rng: np.random.Generator, fractions: np.ndarray, settings: np.ndarray, length: int
) -> np.ndarray:
    """(readings, channels). The mix colours the glow, and sets how fast the pool oscillates."""
    power, speed, feed, spot = settings
    time = np.arange(length)[:, None]
    ripple = np.sin(time * (0.05 + fractions @ [0.3, 0.1, 0.2]) / spot + rng.uniform(0, 7))
    kelvin = 1500 + 12 * power / speed / np.sqrt(feed) + 30 * ripple
    glow = fractions @ EMISSIVITY * np.exp(14388 / WAVELENGTHS * (1 / 1700 - 1 / kelvin))
    spatter = rng.random((length, 1)) < 0.01 * fractions[1]
    return glow * (1 + spatter) * rng.normal(1, 0.05, glow.shape)


def create_tables(dsn: str, builds: int, readings: int) -> None:
    rng = np.random.default_rng(0)
    with psycopg.connect(dsn) as db:
        db.execute("""
            DROP SCHEMA IF EXISTS example_melt_pool CASCADE;
            CREATE SCHEMA example_melt_pool;
            SET search_path = example_melt_pool;
            CREATE TABLE builds (
                id int PRIMARY KEY, laser_power real, scan_speed real, powder_feed real,
                spot_size real, nickel real, titanium real, chromium real);
            COMMENT ON TABLE builds IS 'Generated data';
            CREATE TABLE pyrometer (
                build_id int, t int, nm650 real, nm800 real, nm950 real, nm1300 real, nm1550 real);
            CREATE VIEW known AS SELECT * FROM builds WHERE id % 5 > 0;
            CREATE VIEW unseen AS SELECT * FROM builds WHERE id % 5 = 0""")
        for build in range(builds):
            fractions = rng.dirichlet([2, 2, 2])
            settings = rng.uniform([250, 8, 3, 0.8], [450, 14, 6, 1.2])
            row = [build, *settings.tolist(), *fractions.tolist()]
            db.execute("INSERT INTO builds VALUES (%s, %s, %s, %s, %s, %s, %s, %s)", row)
            signal = pyrometer(rng, fractions, settings, int(readings * rng.uniform(0.7, 1.3)))
            with db.cursor().copy("COPY pyrometer FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["int4"] * 2 + ["float4"] * 5)
                for t, channels in enumerate(signal.tolist()):
                    copy.write_row([build, t, *channels])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dsn")
    parser.add_argument("--budget", help="automl_params, such as R=9")
    parser.add_argument("--builds", type=int, default=200)
    parser.add_argument("--readings", type=int, default=10_000, help="in a typical build")
    options = parser.parse_args()
    print("Generating data. None of it was measured.")
    create_tables(options.dsn, options.builds, options.readings)

    with AutoML(options.dsn) as automl:
        fit = automl.fit(
            "example_melt_pool.known",
            "example_melt_pool.model",
            target=METALS,
            signal_table="example_melt_pool.pyrometer",
            signal_key="build_id",
            signal_order="t",
            automl_params=options.budget,
            random_state=0,
        )
        print(f"{fit.trials} trials in {fit.seconds:.0f} s. On builds that the search never saw:")
        scores = automl.evaluate("example_melt_pool.model", "example_melt_pool.unseen")
        by_name = {(score.metric, score.label): score.value for score in scores}
        for metal in METALS:
            print(f"{metal:10} r2 {by_name['r2', metal]:.3f}  mae {by_name['mae', metal]:.3f}")


if __name__ == "__main__":
    main()
