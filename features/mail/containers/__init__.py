"""Formats that carry a body or files inside one MIME part: S/MIME, TNEF, RTF and uuencode."""
