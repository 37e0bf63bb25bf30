"""Defines how a batch's results are shown, which changes no answer and costs nothing."""

from collections.abc import Sequence
from typing import NamedTuple


class View(NamedTuple):
    """Shapes a batch's table and names its known answers. The record keeps it."""

    explode: str | None = None  # the answer's list, for each item of which the table has a row
    fields: Sequence[str] = ()  # the table's columns; a first + adds them to the usual ones
    gold: Sequence[str] = ()  # each COLUMN or FIELD=COLUMN

    def over(self, stored: "View") -> "View":
        """Returns this view, with the stored one's values for those that it does not give."""
        explode = stored.explode if self.explode is None else self.explode
        return View(explode, self.fields or stored.fields, self.gold or stored.gold)


AS_RECORDED = View()
