# The ~/.profile of a sandbox. A login shell loses its PATH to /etc/profile, and the user's own files are not there.
export PATH="${SANDBOX_PATH:-$PATH}"
