"""What programs can ask of Pipeyard, written once for the Python clients and the JSON API.

An action is a coroutine function of a `Requester` and typed arguments. Its signature and its docstring are the
Python method's, and also make the endpoint's schema. It awaits only the bus, so a blocking client can run it too.
"""
