"""Made-up pictures, and tables of them."""

import io

import numpy as np
from PIL import ExifTags, Image, ImageDraw


def saved(picture, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def bar(level, width=24, height=16):
    """Red from the top down to `level`, a share of its height, and below that blue."""
    picture = Image.new("RGB", (width, height), (30, 60, 200))
    ImageDraw.Draw(picture).rectangle((0, 0, width, level * height), (220, 40, 40))
    return picture


def stored_variously(picture, way):
    """The same picture to a viewer, in one of six ways."""
    sideways = picture.transpose(Image.Transpose.ROTATE_90)
    return [
        saved(picture),
        saved(picture.convert("RGBA")),
        saved(picture.quantize(4)),
        saved(picture, "JPEG", quality=95),
        saved(picture.convert("CMYK"), "JPEG", quality=95),
        saved(sideways, "JPEG", orientation=6, quality=95),
    ][way % 6]


def create_bars(db, name="bars", count=120, seed=0):
    """`photo` shows `level`; `x` is a number and `side` a category; `y` is the level."""
    rng = np.random.default_rng(seed)
    db.execute(
        f"CREATE TABLE {name} (id int PRIMARY KEY, photo bytea, x float8, side text, y float8)"
    )
    for id in range(count):
        level, zoom = rng.uniform(0.1, 0.9), rng.uniform(1, 1.5)
        photo = stored_variously(bar(level, int(24 * zoom), int(16 * zoom)), id)
        row = id, photo, rng.uniform(), str(rng.choice(["a", "b"])), level
        db.execute(f"INSERT INTO {name} VALUES (%s, %s, %s, %s, %s)", row)
