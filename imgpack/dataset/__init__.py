"""A Source is an index and its rows' bytes. A View is some of those rows, and a Dataset is what users see of one."""

from imgpack.dataset.dataset import Dataset, view_of
from imgpack.dataset.source import MemorySource, RangeSource, Rejection, Source, around_damage, name_some
from imgpack.dataset.store import Blobs, Contents, FieldStore, unfit
from imgpack.dataset.view import Reading, Sample, View, contents_of, unreadable
