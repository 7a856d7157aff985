# Adds the Vulkan back end to suri_backends.
