"""What MetaRecognizer and EmbeddingRecognizer share.

| file | job |
|---|---|
| ``base`` | the public methods |
| ``changes``, ``recalibration`` | new rows, classes and examples; the rejection rate after them |
| ``cross_fit``, ``folds``, ``class_size`` | scales and the default threshold, from held-out rows |
| ``sample``, ``geometry`` | which rows to store; the whitening and means around them |
| ``native``, ``tables`` | the C kernel, and the arrays that it and the definition read |
| ``evidence``, ``hull``, ``fusion`` | the definition of a score, on the array API |
| ``points``, ``whitening`` | the space in which features are measured |
| ``explanation``, ``reading``, ``version1`` | nearest rows; file checks; the evidence of 1.0 |
"""
