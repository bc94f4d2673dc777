// What the files of the module crashline._engine share.
#pragma once

#include <memory>
#include <nanobind/nanobind.h>

#include "system.hpp"

namespace nb = nanobind;

namespace crashline
{

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

// Paths and programs' output need not be UTF-8, so they cross as bytes.
inline std::string text(nb::handle value)
{
    const auto bytes = nb::cast<nb::bytes>(value);
    return {bytes.c_str(), bytes.size()};
}

inline nb::bytes to_bytes(std::string_view value)
{
    return nb::bytes(value.data(), value.size());
}

// Lets Python run its signal handlers, and `also`, ten times a second.
inline Heartbeat python_heartbeat(std::function<void()> also = {})
{
    return [also = std::move(also), due = std::make_shared<double>(0)] {
        if (seconds_now() < *due)
            return;
        *due = seconds_now() + 0.1;
        const nb::gil_scoped_acquire locked;
        if (PyErr_CheckSignals() != 0)
            throw nb::python_error();
        if (also)
            also();
    };
}

inline std::vector<std::string> texts(nb::handle values)
{
    std::vector<std::string> result;
    for (const nb::handle value : values)
        result.push_back(text(value));
    return result;
}

void bind_tree(nb::module_ &module);
void bind_pmemcheck(nb::module_ &module);

} // namespace crashline
