"""Reusing the steps of measuring whose masks are unchanged, as when only a level has moved."""

from collections.abc import Callable, Hashable, Sequence
from typing import cast

from ..core.segmentation import Mask


class MeasurementCache:
    """The last result of each step, for one scan and one set of options."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Sequence[Mask | None], Hashable, object]] = {}

    def get_or_compute[T](
        self,
        step: str,
        masks: Sequence[Mask | None],
        key: Hashable,
        compute: Callable[[], T],
        on_outdated: Callable[[T], None] | None = None,
    ) -> T:
        """Return the stored result of ``step`` if its inputs are equal, or else ``compute()``.

        Parameters
        ----------
        masks
            The masks that the step reads. They are compared by content.
        key
            Its other inputs.
        on_outdated
            Called with a stored result whose inputs differ, before it is computed again.
        """
        if entry := self._entries.get(step):
            stored_masks, stored_key, result = entry
            if stored_key == key and _are_masks_equal(stored_masks, masks):
                return cast(T, result)
            if on_outdated is not None:
                on_outdated(cast(T, result))
        result = compute()
        self._entries[step] = masks, key, result
        return result


def _are_masks_equal(masks: Sequence[Mask | None], others: Sequence[Mask | None]) -> bool:
    return len(masks) == len(others) and all(
        mask is other or (mask is not None and mask.equals(other))
        for mask, other in zip(masks, others, strict=True)
    )
