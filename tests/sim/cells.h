#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "tests/sim/trace.h"

// File data comes in cells. Each is one word over and over, which names the write that made it.

namespace sim {

struct Cell {
    uint16_t write = 0;  // 0 in a hole
    uint16_t index = 0;  // within that write

    bool operator==(const Cell&) const = default;
};
using Cells = std::vector<Cell>;

[[nodiscard]] inline Cells cells_of_write(uint16_t write, size_t count) {
    Cells cells(count);
    for (size_t index = 0; index < count; ++index) cells[index] = {write, static_cast<uint16_t>(index)};
    return cells;
}

[[nodiscard]] inline std::string to_bytes(const Cells& cells, size_t cell_size) {
    std::string bytes(cells.size() * cell_size, '\0');
    for (size_t index = 0; index < cells.size(); ++index) {
        char* const cell = bytes.data() + index * cell_size;
        std::memcpy(cell, &cells[index], sizeof(Cell));
        for (size_t done = sizeof(Cell); done < cell_size; done *= 2) std::memcpy(cell + done, cell, done);
    }
    return bytes;
}

[[nodiscard]] inline Cells to_cells(std::string_view bytes, size_t cell_size) {
    require(bytes.size() % cell_size == 0, "{} bytes are not whole cells", bytes.size());
    Cells cells(bytes.size() / cell_size);
    for (size_t index = 0; index < cells.size(); ++index) {
        const std::string_view cell = bytes.substr(index * cell_size, cell_size);
        require(cell.starts_with(cell.substr(sizeof(Cell))), "a cell holds bytes that nobody wrote");
        std::memcpy(static_cast<void*>(&cells[index]), cell.data(), sizeof(Cell));
    }
    return cells;
}

}  // namespace sim
