"""What the page can ask for. `tables`, `formula` and `training` each list one worker's `ACTIONS`.

An action takes a request and a `Context`, and returns plain data. A request holds all that its
answer depends on.
"""
