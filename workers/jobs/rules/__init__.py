"""What a job does next. There is no socket, disk or clock here, so any driver can call `decide`."""
