"""What all detectors share: the contract, input checks, blocks, calibration and files."""
