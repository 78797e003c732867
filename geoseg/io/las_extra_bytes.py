"""The descriptors of the extra bytes at the end of each LAS point record.

The specification allows one Extra Bytes record, and laspy reads only the first. Some programs add
a record for each field instead, and their descriptors then apply in file order.
"""

import struct

import laspy
import numpy as np
from laspy.extradims import get_id_for_extra_dim_type
from laspy.point.dims import DimensionInfo, DimensionKind
from laspy.vlrs.known import ExtraBytesVlr

from geoseg.io.scan_file import Kinds

_DESCRIPTOR = struct.Struct("<2xBx32s156x")  # The type and name of a field.
MAX_DESCRIPTOR_COUNT = 0xFFFF // _DESCRIPTOR.size
_UNDESCRIBED_NAME = "ExtraBytes"


class ExtraBytes:
    """The `point_format` that the concatenated `descriptors` give to records of `point_size`.

    Descriptors past the end of the point record are ignored.
    """

    def __init__(self, point_format_id: int, point_size: int, descriptors: bytes) -> None:
        self.point_format = point_format = laspy.PointFormat(point_format_id)
        record, descriptor_count = ExtraBytesVlr(), 0
        record.parse_record_data(
            descriptors[: len(descriptors) // _DESCRIPTOR.size * _DESCRIPTOR.size]
        )
        remaining_size, names = point_size - point_format.size, set(point_format.dtype().names)
        for parameters in record.type_of_extra_dims() if remaining_size else []:
            if not 0 < parameters.type.itemsize <= remaining_size:
                break
            if parameters.name in names:
                parameters.name += f"_{descriptor_count + 1}"
            names.add(parameters.name)
            point_format.add_extra_dimension(parameters)
            remaining_size -= parameters.type.itemsize
            descriptor_count += 1
        self._descriptors = descriptors[: descriptor_count * _DESCRIPTOR.size]
        self._undescribed_size = remaining_size
        self.field_count = descriptor_count + remaining_size
        if remaining_size:
            kind, bit_count = DimensionKind.UnsignedInteger, 8 * remaining_size
            point_format.dimensions.append(
                DimensionInfo(_UNDESCRIBED_NAME, kind, bit_count, remaining_size, is_standard=False)
            )

    def describe_fields(self, added: Kinds, field_names: list[str]) -> bytes:
        """Return the payload of one record for the existing fields, followed by `added`.

        Descriptors are positional, so each undescribed byte gets one, named as in `field_names`.
        """
        undescribed_names = field_names[len(field_names) - self._undescribed_size :]
        fields = dict.fromkeys(undescribed_names, np.dtype(np.uint8)) | dict(added)
        return self._descriptors + b"".join(
            _DESCRIPTOR.pack(get_id_for_extra_dim_type(dtype), name.encode())
            for name, dtype in fields.items()
        )
