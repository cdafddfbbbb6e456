"""From files and Datasets to the rows that a model trains on.

The data passes through three types, and budget is spent only on the way from one to the next:

    Unsurveyed   has been read, checked and split. The survey then answers its questions, such as its classes.
    Source       has been parsed as those answers say. `fit` then estimates its scales, as an Encoding.
    Rows         are the tensors that `encode` makes under that Encoding.

    readers/     one module for each kind of dataset; start there to add one
    estimates/   all that is learned from the training rows before the first step
    records/     what the readers of tables and of texts share
    images/, items/, texts/   what the readers of images, of a user's Dataset and of texts need

The modules at this level serve all readers: labels and outputs, people, the split, and the store on disk.
"""
