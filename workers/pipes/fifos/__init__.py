"""Named, durable, ordered mailboxes."""
