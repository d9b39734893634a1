"""Estimates the work of rendering a PDF page from its objects, so that the same page is skipped on every machine."""

import ctypes
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from pypdfium2 import raw as pdfium

from bulksift.features.mail import limits


def _iterate_object_areas(pdf_page: Any) -> Iterator[float]:
    """Yield the bounding box area of each object on `pdf_page`, in square points.

    For a form XObject, yield 0, and also the scaled area of each object that it contains.
    """
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    matrix = pdfium.FS_MATRIX()
    containers = [(pdf_page, pdfium.FPDFPage_CountObjects, pdfium.FPDFPage_GetObject, 1.0)]

    while containers:
        container, count_objects, get_object, area_scale = containers.pop()
        for index in range(count_objects(container)):
            page_object = get_object(container, index)
            area = 0.0

            if pdfium.FPDFPageObj_GetType(page_object) == pdfium.FPDF_PAGEOBJ_FORM:
                pdfium.FPDFPageObj_GetMatrix(page_object, matrix)
                form_scale = area_scale * abs(matrix.a * matrix.d - matrix.b * matrix.c)
                containers += [(page_object, pdfium.FPDFFormObj_CountObjects, pdfium.FPDFFormObj_GetObject, form_scale)]
            elif pdfium.FPDFPageObj_GetBounds(page_object, left, bottom, right, top):
                area = area_scale * (right.value - left.value) * (top.value - bottom.value)

            yield area


def is_within_render_limits(pdf_page: Any) -> bool:
    """Return whether the object count and the total object area of `pdf_page` are small enough to render it.

    The limits are `limits.MAX_PDF_OBJECTS` objects, and `limits.MAX_PDF_OVERDRAW` times the page area.
    """
    width, height = pdf_page.get_size()
    page_area = width * height
    total_areas = accumulate(min(page_area, area) for area in _iterate_object_areas(pdf_page))

    return all(
        object_count <= limits.MAX_PDF_OBJECTS and total_area <= limits.MAX_PDF_OVERDRAW * page_area
        for object_count, total_area in enumerate(total_areas, 1)
    )
