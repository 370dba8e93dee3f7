#include "preprocess/codecs/plain_jpeg.h"

#include <algorithm>
#include <cstdio>  // jpeglib.h uses FILE without declaring it.
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "preprocess/codecs/jpeg_scan.h"

// It needs the standard headers first.
#include <jpeglib.h>

namespace fuseline::codecs {
namespace {

using Components = std::span<const jpeg_component_info>;

// Grey, or YCbCr at 4:4:4, 4:2:2 or 4:2:0, in one Huffman-coded scan, with no table that baseline forbids.
bool is_usual_baseline(const jpeg_decompress_struct& info, Components components) {
  if (info.progressive_mode != FALSE || info.arith_code != FALSE || info.data_precision != 8 ||
      info.Ss != 0 || info.Se != DCTSIZE2 - 1 || info.comps_in_scan != info.num_components ||
      (info.jpeg_color_space != JCS_YCbCr && info.jpeg_color_space != JCS_GRAYSCALE)) {
    return false;
  }
  return std::ranges::all_of(components, [&](const jpeg_component_info& component) {
    const int index = component.component_index;
    return info.cur_comp_info[index] == &component && component.MCU_width <= (index == 0 ? 2 : 1) &&
           component.MCU_height <= component.MCU_width && component.dc_tbl_no < 2 &&
           component.ac_tbl_no < 2 && component.quant_table != nullptr &&
           std::ranges::all_of(
               component.quant_table->quantval, [](int step) { return step >= 1 && step <= 255; });
  });
}

// A block's places in the order that a file lists them: along its diagonals, up and down in turn.
std::array<int, DCTSIZE2> zigzag() {
  std::array<int, DCTSIZE2> places{};
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, {}, [](int place) {
    const auto [y, x] = std::div(place, DCTSIZE);
    return std::pair(x + y, (x + y) % 2 == 0 ? x : y);
  });
  return places;
}

class PlainWriter {
 public:
  // Writes the table at its first use. Null if a baseline file may not have it.
  const HuffmanCode* huffman_table(HuffmanCode::Kind kind, int number, const JHUFF_TBL& table) {
    const auto [known, is_new] = codes_.try_emplace((kind == HuffmanCode::Kind::kAc ? 16 : 0) + number);
    auto& [id, code] = *known;
    if (is_new) {
      const auto counts = std::span(table.bits).last<16>();
      const auto symbols = std::span(table.huffval).first(std::reduce(counts.begin(), counts.end(), 0));
      code = HuffmanCode::make(kind, counts, symbols);
      std::vector<int> body = {id};
      body.insert(body.end(), counts.begin(), counts.end());
      body.insert(body.end(), symbols.begin(), symbols.end());
      segment(kHuffmanTable, body);
    }
    return code ? &*code : nullptr;
  }

  void quantisation_table(int number, const JQUANT_TBL& table) {
    if (!quantisation_tables_.insert(number).second) return;
    std::vector<int> body = {number};
    for (const int place : zigzag()) body.push_back(table.quantval[place]);
    segment(kQuantisationTable, body);
  }

  void frame(int width, int height, Components components) {
    std::vector<int> body = {8, height >> 8, height, width >> 8, width, static_cast<int>(components.size())};
    for (const jpeg_component_info& c : components)
      body.insert(body.end(), {c.component_index + 1, 16 * c.MCU_width + c.MCU_height, c.quant_tbl_no});
    segment(kBaselineFrame, body);
  }

  std::string finish(Components components, int restart_interval, std::string_view scan) && {
    if (restart_interval > 0) segment(kRestartInterval, {restart_interval >> 8, restart_interval});
    std::vector<int> body = {static_cast<int>(components.size())};
    for (const jpeg_component_info& c : components)
      body.insert(body.end(), {c.component_index + 1, 16 * c.dc_tbl_no + c.ac_tbl_no});
    body.insert(body.end(), {0, DCTSIZE2 - 1, 0});
    segment(kScan, body);
    file_.reserve(file_.size() + scan.size() + 2);
    return std::move(file_.append(scan).append("\xFF\xD9"));
  }

 private:
  enum Marker : uint8_t {
    kBaselineFrame = 0xC0,
    kHuffmanTable = 0xC4,
    kScan = 0xDA,
    kQuantisationTable = 0xDB,
    kRestartInterval = 0xDD
  };

  // Takes the low byte of each number.
  void segment(Marker marker, std::vector<int> body) {
    const int length = static_cast<int>(body.size()) + 2;
    body.insert(body.begin(), {0xFF, marker, length >> 8, length});
    for (const int byte : body) file_ += static_cast<char>(byte);
  }

  std::string file_ = "\xFF\xD8";
  std::map<int, std::optional<HuffmanCode>> codes_;
  std::set<int> quantisation_tables_;
};

}  // namespace

std::string write_plain_jpeg(const jpeg_decompress_struct& info, std::string_view data) {
  const Components components(info.comp_info, info.num_components);
  if (!is_usual_baseline(info, components)) return {};

  PlainWriter writer;
  for (const jpeg_component_info& c : components) writer.quantisation_table(c.quant_tbl_no, *c.quant_table);
  writer.frame(static_cast<int>(info.image_width), static_cast<int>(info.image_height), components);
  ScanLayout layout = {.units = int64_t{info.MCUs_per_row} * info.MCU_rows_in_scan,
                       .restart_interval = info.restart_interval};
  for (const jpeg_component_info& c : components) {
    using enum HuffmanCode::Kind;
    const ScanLayout::Block block = {
        writer.huffman_table(kDc, c.dc_tbl_no, *info.dc_huff_tbl_ptrs[c.dc_tbl_no]),
        writer.huffman_table(kAc, c.ac_tbl_no, *info.ac_huff_tbl_ptrs[c.ac_tbl_no])};
    if (block.dc == nullptr || block.ac == nullptr) return {};
    layout.unit.insert(layout.unit.end(), c.MCU_blocks, block);
  }
  const std::optional<std::string_view> scan = sound_scan(data, layout);
  if (!scan) return {};
  return std::move(writer).finish(components, static_cast<int>(info.restart_interval), *scan);
}

}  // namespace fuseline::codecs
