from typing import NamedTuple


class Entry(NamedTuple):
    date: str  # such as 2026-03-01
    payee: str
    cents: int  # below zero for what was spent


SAMPLE = [
    Entry("2026-03-01", "Landlord", -90000),
    Entry("2026-03-04", "Bakery", -350),
    Entry("2026-03-11", "Bakery", -425),
    Entry("2026-04-01", "Landlord", -90000),
]
