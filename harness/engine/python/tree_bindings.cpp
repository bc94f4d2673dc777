// A trace's files, names and changes, for messages about them.
#include <nanobind/stl/optional.h>

#include "bindings.hpp"
#include "file_table.hpp"

namespace crashline
{

namespace
{

std::optional<uint32_t> optional_file(uint32_t file)
{
    return file == NO_FILE ? std::nullopt : std::optional(file);
}

nb::list names_of(const FileTree &tree)
{
    nb::list names;
    for (const Name &name : tree.names)
        names.append(nb::make_tuple(optional_file(name.folder), to_bytes(name.text),
                                    optional_file(name.file)));
    return names;
}

nb::list changes_of(const FileTree &tree)
{
    nb::list changes;
    for (const FileChange &change : tree.changes) {
        nb::list bindings;
        for (const auto [name, file] : change.bindings)
            bindings.append(nb::make_tuple(name, optional_file(file)));
        changes.append(
            nb::make_tuple(static_cast<int>(change.kind), bindings, change.file, change.value));
    }
    return changes;
}

nb::list link_targets_of(const FileTree &tree)
{
    nb::list targets;
    for (const auto &file : tree.files)
        if (file.type == CL_SYMBOLIC_LINK)
            targets.append(to_bytes(file.target));
    return targets;
}

} // namespace

void bind_tree(nb::module_ &module)
{
    nb::class_<FileTree>(module, "FileTree")
        .def("names", names_of)
        .def("changes", changes_of)
        .def("link_targets", link_targets_of)
        .def("is_folder",
             [](const FileTree &tree, uint32_t file) {
                 return file < tree.files.size() && tree.files[file].type == CL_FOLDER;
             })
        .def("locate", [](const FileTree &tree, uint64_t offset) -> nb::object {
            const uint32_t file = tree.file_at(offset);
            if (file == NO_FILE)
                return nb::none();
            return nb::make_tuple(file, offset - tree.placed(file).start);
        });
}

} // namespace crashline
