"""Confined sessions. `confinement.of` says how one is started."""
