cmake_minimum_required(VERSION 3.22)
project(crashline LANGUAGES C CXX)
install(DIRECTORY tla DESTINATION crashline)
