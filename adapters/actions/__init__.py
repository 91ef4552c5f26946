"""What programs can ask of Pipeyard, written once for the Python clients, the JSON API and JavaScript.

An action is a coroutine function of a `Requester` and typed arguments. `catalog.py` derives one from each operation
that is offered, and the other files hold those that take several. An action awaits only the bus, so a blocking
client can run it too.
"""
