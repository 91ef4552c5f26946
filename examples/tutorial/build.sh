#!/bin/sh
# A pretend build: 5,000 lines of output, of which one matters.
seq 5000 | sed 's/^/INFO compiled module /; 3120s/.*/ERROR disk quota exceeded/'
