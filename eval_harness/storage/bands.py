"""Sets of distances in the one spelling that manifests and tables have: `15-25`, `0-40:20` or `3,7-9`."""


def band_spans(band: str) -> list[tuple[int, int]]:
    """The first and last distance of each unbroken stretch."""
    spans = []
    for part in filter(None, band.split(",")):
        ends, _, step = part.partition(":")
        first, _, last = ends.partition("-")
        low, high = int(first), int(last or first)
        spans += [(point, point) for point in range(low, high + 1, int(step))] if step else [(low, high)]
    return spans


def band_points(band: str) -> list[int]:
    return [point for low, high in band_spans(band) for point in range(low, high + 1)]
