"""What each module must do, once it exists. The plan protects this file."""

import unittest
from importlib import import_module
from importlib.util import find_spec

from entries import SAMPLE


class Acceptance(unittest.TestCase):
    def module(self, name):
        if not find_spec(name):
            self.skipTest(f"{name}.py is not written yet")
        return import_module(name)

    def test_money(self):
        written = self.module("money").written
        self.assertEqual(written(1205), "12.05")
        self.assertEqual(written(-350), "-3.50")

    def test_categories(self):
        category_of = self.module("categories").category_of
        self.assertEqual(list(map(category_of, ["Landlord", "Bakery", "Zoo"])), ["rent", "food", "other"])

    def test_report(self):
        self.assertEqual(self.module("report").monthly(SAMPLE, "2026-03"), ["food -7.75", "rent -900.00"])
