"""Our NamedTuple behaves as the standard one does."""

import copy
import pickle
import unittest

from batchcode.values import NamedTuple


class Point(NamedTuple):
    """Some words."""

    x: int
    y: int = 2

    @property
    def total(self):
        return self.x + self.y


class Values(unittest.TestCase):
    def test_fields_defaults_and_methods(self):
        point = Point(y=5, x=1)

        self.assertEqual((point, point.total, Point(1).y, Point.__doc__), ((1, 5), 6, 2, "Some words."))
        self.assertEqual((repr(point), point._asdict()), ("Point(x=1, y=5)", {"x": 1, "y": 5}))
        self.assertEqual((Point._fields, Point._field_defaults), (("x", "y"), {"y": 2}))
        for twin in (
            point._replace(x=1),
            Point._make([1, 5]),
            copy.deepcopy(point),
            pickle.loads(pickle.dumps(point)),
        ):
            self.assertEqual((type(twin), twin), (Point, point))

    def test_misuse_is_refused(self):
        for misuse in (Point, lambda: Point(1, 2, 3), lambda: Point(1, z=1), lambda: Point(1)._replace(z=1)):
            self.assertRaises(TypeError, misuse)
        self.assertRaises(AttributeError, setattr, Point(1), "x", 2)
