"""The steps from files to a model and back: read, select, fit, apply and write.

The command and the app both take these steps, and give them what the user typed for each setting.
No step has a default for a model's setting, so the same rows give the same model as in Python.
"""
