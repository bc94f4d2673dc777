// C++'s streams and std::filesystem in a folder, to compare a volume with the kernel's file system.
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace fs = std::filesystem;

int main(int argc, char **argv)
try {
    fs::current_path(argv[argc - 1]);
    fs::create_directories("a/b");
    std::ofstream("a/b/f") << "one " << 2 << '\n' << std::string(100000, 'x');
    std::ofstream("a/b/f", std::ios::app) << " end";
    std::fstream both("a/b/f");
    both.seekp(1) << 'N';
    std::string word;
    both.seekg(0) >> word;
    fs::copy("a", "c", fs::copy_options::recursive);
    std::cout << word << ' ' << fs::file_size("c/b/f") << ' ' << fs::remove_all("a") << ' '
              << fs::canonical("c/../c/b").lexically_relative(argv[argc - 1]) << '\n';
    if (!std::freopen("out", "w", stdout))
        return 1;
    std::cout << "through cout" << '\n';
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
