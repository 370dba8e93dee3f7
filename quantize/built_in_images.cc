// Drawn images with the statistics of photos. Shapes that cover one another, with sizes that follow a power
// law, give a photo's edges and spectrum: the "dead leaves" model (Lee, Mumford and Huang, 2001).
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "quantize/built_in.h"

namespace fuseline {
namespace {

using Colour = std::array<float, 3>;  // From 0 to 1, but not clipped until the end.

enum class Scene : uint8_t { kClutter, kSubject, kLandscape, kProduct, kPage };

constexpr std::array kScenes = {Scene::kClutter, Scene::kSubject, Scene::kLandscape, Scene::kProduct,
                                Scene::kSubject, Scene::kClutter, Scene::kSubject,   Scene::kPage};

// Places are fractions of the image's sides.
struct Region {
  float x = 0.5F;
  float y = 0.5F;
  float half_width = 0.6F;
  float half_height = 0.6F;
};

class Canvas {
 public:
  Canvas(int seed, int width, int height)
      : random_(seed), width_(width), height_(height), pixels_(static_cast<size_t>(width) * height) {}

  void draw(Scene scene) {
    const bool paper = scene == Scene::kProduct || scene == Scene::kPage;
    std::ranges::fill(pixels_, paper ? Colour{1, 1, 1} : any_colour());
    if (scene == Scene::kPage) return write_lines();
    if (!paper) scatter({}, scene == Scene::kClutter ? 0.012F : 0.05F, 0.5F);
    if (scene == Scene::kSubject || scene == Scene::kLandscape) blur(6);
    if (scene == Scene::kLandscape) scatter({.y = 0.85F, .half_height = between(0.2F, 0.4F)}, 0.007F, 0.12F);
    if (scene == Scene::kSubject || scene == Scene::kProduct)
      scatter({between(0.4F, 0.6F), between(0.4F, 0.6F), between(0.1F, 0.3F), between(0.1F, 0.3F)}, 0.008F,
              0.2F);
    blur(1);
    if (!paper) add_grain(between(0, 0.04F));
  }

  std::vector<uint8_t> bytes() const {
    std::vector<uint8_t> bytes;
    bytes.reserve(3 * pixels_.size());
    for (const Colour& pixel : pixels_) {
      for (const float channel : pixel)
        bytes.push_back(static_cast<uint8_t>(255 * std::clamp(channel, 0.F, 1.F)));
    }
    return bytes;
  }

 private:
  // The standard fixes the generator's numbers, but not a distribution's.
  float between(float low, float high) {
    return low + (high - low) * static_cast<float>(random_() >> 8) * 0x1p-24F;
  }

  // Brightness varies more than hue, and warm against cold more than green against purple.
  Colour vary(const Colour& colour, float amount) {
    const float light = amount * between(-1, 1);
    const float warm = amount * between(-0.5F, 0.5F);
    const float green = amount * between(-0.2F, 0.2F);
    return {colour[0] + light + warm - green, colour[1] + light + green, colour[2] + light - warm - green};
  }
  Colour any_colour() { return vary({0.48F, 0.45F, 0.4F}, 0.45F); }

  // Covers the region about twice, in a few colours and with one grain, as a thing of one material is.
  void scatter(const Region& region, float least_radius, float most_radius) {
    const std::array palette = {any_colour(), any_colour(), any_colour(), any_colour()};
    const float direction = between(0, std::numbers::pi_v<float>);
    const float disorder = between(0.1F, 1.6F);
    const float boxes = between(-0.5F, 1);
    const float slimmest = between(0.08F, 0.8F);
    for (float area = 8 * region.half_width * region.half_height; area > 0;) {
      const float radius = 1 / std::sqrt(between(std::pow(most_radius, -2.F), std::pow(least_radius, -2.F)));
      const Region leaf = {region.x + between(-1, 1) * region.half_width,
                           region.y + between(-1, 1) * region.half_height, radius,
                           radius * between(slimmest, 1)};
      const Colour colour = vary(palette[random_() % palette.size()], 0.15F);
      const float angle = direction + disorder * between(-1, 1);
      const bool box = between(0, 1) < boxes;
      paint(leaf, angle, box, colour, between(0, 0.2F));
      area -= 3 * leaf.half_width * leaf.half_height;
    }
  }

  // An ellipse or a box, which is lighter by `shading` on one side and as much darker on the other.
  void paint(const Region& shape, float angle, bool box, const Colour& colour, float shading) {
    const float reach = std::hypot(shape.half_width, shape.half_height);
    const auto pixel = [](float place, int size) {
      return std::clamp(static_cast<int>(place * size), 0, size - 1);
    };
    const float cos = std::cos(angle);
    const float sin = std::sin(angle);
    for (int row = pixel(shape.y - reach, height_); row <= pixel(shape.y + reach, height_); ++row) {
      for (int column = pixel(shape.x - reach, width_); column <= pixel(shape.x + reach, width_); ++column) {
        const float x = (column + 0.5F) / width_ - shape.x;
        const float y = (row + 0.5F) / height_ - shape.y;
        const float along = (x * cos + y * sin) / shape.half_width;
        const float across = (y * cos - x * sin) / shape.half_height;
        if ((box ? std::max(along * along, across * across) : along * along + across * across) > 1) continue;
        for (int c = 0; c < 3; ++c) pixels_[row * width_ + column][c] = colour[c] + shading * across;
      }
    }
  }

  // Strokes in rows, as on a scan or a screen.
  void write_lines() {
    const float size = between(0.012F, 0.025F);
    const Colour ink = vary({0.1F, 0.1F, 0.1F}, 0.2F);
    for (int line = 2; line * 3 * size < 0.95F; ++line) {
      const auto strokes = static_cast<int>(between(0.4F, 0.9F) / size);
      for (int i = 3; i < strokes; ++i) {
        const Region stroke = {i * size, line * 3 * size, size * between(0.4F, 1), size / 5};
        if (between(0, 1) < 0.85F) paint(stroke, between(0.5F, 2.6F), true, ink, 0);
      }
    }
  }

  void blur(int times) {
    for (int pass = 0; pass < 2 * times; ++pass) {
      const std::vector<Colour> sharp = pixels_;
      const size_t step = pass % 2 == 0 ? 1 : width_;
      for (size_t i = step; i + step < sharp.size(); ++i) {
        for (int c = 0; c < 3; ++c)
          pixels_[i][c] = (sharp[i - step][c] + 2 * sharp[i][c] + sharp[i + step][c]) / 4;
      }
    }
  }

  void add_grain(float amount) {
    for (Colour& pixel : pixels_) pixel = vary(pixel, amount);
  }

  std::mt19937 random_;
  int width_;
  int height_;
  std::vector<Colour> pixels_;
};

}  // namespace

std::vector<uint8_t> built_in_image(int index, int width, int height) {
  Canvas canvas(index, width, height);
  canvas.draw(kScenes[index / 2 % kScenes.size()]);
  return canvas.bytes();
}

}  // namespace fuseline
