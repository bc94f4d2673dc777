"""Recording and replaying in a QEMU guest with an emulated NVDIMM. `api` is the way in."""
