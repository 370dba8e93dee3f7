#include <webp/decode.h>
#include <webp/demux.h>

#include <cstring>

#include "preprocess/codecs/codecs.h"
#include "preprocess/codecs/orientation.h"

namespace fuseline::codecs {
namespace {

// Empty if the file has no such chunk.
std::string_view find_chunk(const WebPDemuxer* file, const char* name) {
  WebPChunkIterator chunk;
  if (WebPDemuxGetChunk(file, name, 1, &chunk) == 0) return {};
  const std::string_view data(reinterpret_cast<const char*>(chunk.chunk.bytes), chunk.chunk.size);
  WebPDemuxReleaseChunkIterator(&chunk);
  return data;
}

}  // namespace

Decoded decode_webp(std::string_view bytes, const ImageLimits& limits) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(WebPDemuxPartial(&data, &state),
                                                                      WebPDemuxDelete);
  if (!file || state != WEBP_DEMUX_DONE) {
    fail_damaged("WebP",
                 state == WEBP_DEMUX_PARSE_ERROR ? "its chunks are malformed or cut short" : kCutShort);
  }
  const uint32_t width = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH);
  const uint32_t height = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT);
  check_size(width, height, limits);
  Image image = Image::allocate(static_cast<int>(width), static_cast<int>(height));

  WebPIterator frame;
  if (WebPDemuxGetFrame(file.get(), 1, &frame) == 0) fail_damaged("WebP", "it has no picture");
  // An animation's first frame may cover only part of the canvas. The demuxer has checked that it fits.
  if (frame.width != image.width || frame.height != image.height)
    std::memset(image.pixels.get(), 0, image.bytes());
  const size_t offset =
      ((static_cast<size_t>(frame.y_offset) * width) + static_cast<size_t>(frame.x_offset)) * 3;
  const uint8_t* written =
      WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, image.pixels.get() + offset,
                        image.bytes() - offset, image.width * 3);
  WebPDemuxReleaseIterator(&frame);
  if (written == nullptr) fail_damaged("WebP", "its pixel data is damaged");
  return {.image = std::move(image),
          .orientation = read_orientation(find_chunk(file.get(), "EXIF"), find_chunk(file.get(), "XMP "))};
}

}  // namespace fuseline::codecs
