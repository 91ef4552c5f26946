"""The process that runs beside a person's Pi, and answers Pipeyard's extension."""
