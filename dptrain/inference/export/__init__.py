"""`dptrain export`: the folder to hand over. docs/how-to/export.md says what is in it.

bundle.py writes it, and allowed.py decides what may go in. onnx_file.py makes model.onnx: it joins the traced
model to the inputs of table_inputs.py or tensor_inputs.py. Only the modules that make that file import onnx.
script_source.py gathers a table's score.py from the other script_*.py, which take what they can from tables/.
language.py makes the files of a language model, which take the place of the ONNX file.
"""
