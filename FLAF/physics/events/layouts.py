"""Converts between our flat forms and awkward's layouts, copying as little as possible."""

from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from FLAF.physics.events.records import PARTICLE, Concatenation, Flat, FlatRecords
from FLAF.physics.kernels.kinematics import has_momentum
from FLAF.physics.kernels.lists import Array, Index, Lists, Mask, gather
from FLAF.physics.kernels.numbers import Numbers


def layout_of(flat: Flat) -> Any:
    return numbers_layout(flat) if isinstance(flat, Numbers) else records_layout(flat)


def numbers_layout(numbers: Numbers) -> Any:
    """Return the awkward layout of numbers, which shares their memory and cannot change them."""
    content = ak.contents.NumpyArray(_read_only(numbers.data))
    if numbers.valid is not None:
        mask = ak.index.Index8(_read_only(numbers.valid).view(np.int8))
        content = ak.contents.ByteMaskedArray(mask, content, valid_when=True)
    return _in_lists(content, numbers.lists)


def records_layout(records: FlatRecords) -> Any:
    """Return the awkward layout of records. A branch is read only when awkward needs its values."""
    joined = records.root.source
    if isinstance(joined, Concatenation) and joined.mixed:
        content = _union(records, joined)
    else:
        content = _record_array(records)
    # Behind an index, the fields stay unread when awkward rearranges or pads the records.
    return _in_lists(_indexed(content, np.arange(records.size), records.valid), records.lists)


def numbers_from(layout: Any) -> Numbers | None:
    """Return the flat form of numbers in lists of any depth; None for every other type."""
    leaf = _leaf(layout)
    if leaf is None or not leaf.is_numpy or leaf.parameters or leaf.dtype.kind not in "biuf":
        return None
    lists, content = _without_lists(layout)
    if not (content.is_option or content.is_indexed):
        return Numbers(np.asarray(ak.to_numpy(content)), lists)
    data = np.asarray(ak.to_numpy(content.content))
    valid = np.asarray(content.mask_as_bool(valid_when=True)) if content.is_option else None
    if content.is_indexed:
        return Numbers(gather(data, np.asarray(content.index.data)), lists, valid)
    return Numbers(data[: content.length], lists, valid)


def fields_from(layout: Any) -> tuple[Lists | None, list[Numbers]] | None:
    """Return the lists and the fields of records of numbers; None for other types."""
    leaf = _leaf(layout)
    if leaf is None or not leaf.is_record:
        return None
    lists, content = _without_lists(layout)
    if content.is_option:
        return None
    fields = [numbers_from(content[name]) for name in leaf.fields]
    flat = [one for one in fields if one is not None and one.lists is None]
    return (lists, flat) if len(flat) == len(fields) else None


def _leaf(layout: Any) -> Any:
    """Return what is inside all lists and options, or None for special lists such as strings."""
    while layout.is_list or layout.is_option or layout.is_indexed:
        if layout.parameters:
            return None
        layout = layout.content
    return layout


def _without_lists(layout: Any) -> tuple[Lists | None, Any]:
    """Return the lists of a layout, and their content end to end."""
    lists = None
    while layout.purelist_depth > 1:
        valid = np.asarray(layout.mask_as_bool(valid_when=True)) if layout.is_option else None
        if layout.is_option or layout.is_indexed:
            layout = layout.project()
        if layout.is_numpy:
            layout = layout.to_RegularArray()
        width = int(layout.size) if layout.is_regular else None
        packed = layout.to_ListOffsetArray64(True)
        offsets = np.asarray(packed.offsets.data)
        counts = np.diff(offsets)
        if valid is not None:
            counts, present = np.zeros(len(valid), np.int64), counts
            counts[valid] = present
        lists = Lists(counts, outer=lists, valid=valid, width=width)
        layout = packed.content[: offsets[-1]]
    return lists, layout


def _in_lists(content: Any, lists: Lists | None) -> Any:
    if lists is None:
        return content
    offsets = lists.offsets
    if lists.valid is not None:
        offsets = np.append(lists.starts[lists.valid], lists.size)
    if lists.width is None:
        content = ak.contents.ListOffsetArray(ak.index.Index64(_read_only(offsets)), content)
    else:
        content = ak.contents.RegularArray(content, lists.width, zeros_length=len(offsets) - 1)
    if lists.valid is not None:
        content = _indexed(content, np.cumsum(lists.valid) - 1, lists.valid)
    return _in_lists(content, lists.outer)


def _indexed(content: Any, slots: Index, valid: Mask | None) -> Any:
    if valid is None:
        return ak.contents.IndexedArray.simplified(ak.index.Index64(slots), content)
    index = ak.index.Index64(np.where(valid, slots, -1))
    return ak.contents.IndexedOptionArray.simplified(index, content)


def _record_array(records: FlatRecords) -> Any:
    """Return an awkward record array, whose fields from input branches are read on first use."""
    from_branches = records.fields if records.root.reads_later else ()
    unread = [name for name in from_branches if records.own_field(name) is None]
    leaves = [
        ak.forms.NumpyForm(str(records.dtype(name)), form_key=str(place))
        for place, name in enumerate(unread)
    ]
    buffers = {f"{place}-data": partial(_field, records, name) for place, name in enumerate(unread)}
    form = ak.forms.RecordForm(leaves, unread)
    virtual = ak.from_buffers(form, records.size, buffers, highlevel=False).contents
    contents = dict(zip(unread, virtual, strict=True))
    named = records.name and (records.name != PARTICLE or has_momentum(records))
    return ak.contents.RecordArray(
        [
            contents[name] if name in contents else layout_of(records.flat_field(name))
            for name in records.fields
        ],
        None if records.numbered else list(records.fields),
        records.size,
        parameters={"__record__": records.name} if named else None,
    )


def _union(records: FlatRecords, joined: Concatenation) -> Any:
    """Return the union that `ak.concatenate` makes of collections with different fields."""
    parts = [records_layout(one.arranged(None, None)) for one in joined.parts]
    content = ak.concatenate(parts, highlevel=False)
    if records.name != records.root.name:
        content = ak.with_name(content, records.name, highlevel=False)
    slots = records.take_from(records.root, np.arange(content.length))
    if not content.length:
        content = content.form.length_one_array()
    content = _indexed(content, slots.clip(0, content.length - 1), None)
    for name in records.fields:
        if records.own_field(name) is not None:
            values = layout_of(records.flat_field(name))
            content = ak.with_field(content, values, name, highlevel=False)
    return content


def _field(records: FlatRecords, name: str) -> Array:
    return _read_only(records.numbers(name))


def _read_only(data: Array) -> Array:
    view = data.view()
    view.flags.writeable = False
    return view
