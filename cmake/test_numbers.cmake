# The library test_numbers, which every test program links. It only makes and compares numbers, so
# it is optimised, and is left out of the sanitizers' checks.
add_library(test_numbers STATIC EXCLUDE_FROM_ALL tests/support/numbers.cpp)
target_include_directories(test_numbers PUBLIC tests PRIVATE include src)
target_compile_options(test_numbers PRIVATE -O2 $<$<BOOL:${SURI_SANITIZE}>:-fno-sanitize=all>)
