"""What ``fit_high`` and ``fit_low`` are made of. Results are records, as in ``_record.py``."""
