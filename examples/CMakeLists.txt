# cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=WHERE_SURI_IS_INSTALLED
cmake_minimum_required(VERSION 3.22)
project(suri_examples LANGUAGES C CXX)

find_package(suri REQUIRED)

add_executable(chat_c chat.c)
target_link_libraries(chat_c PRIVATE suri::suri)

add_executable(chat_cpp chat.cpp)
target_link_libraries(chat_cpp PRIVATE suri::suri)
