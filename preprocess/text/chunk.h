// A long text is tokenised a chunk at a time, cut where that changes no token.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "preprocess/text/aligned_text.h"

namespace fuseline::tokenize {

// The characters on either side of a cut.
struct Seam {
  char32_t before = 0;
  char32_t after = 0;
};

// All or part of a stretch of text between added tokens, which the stages rewrite and split in place.
struct Chunk {
  AlignedText text;
  std::vector<Piece> pieces;  // Of `text`, once it is normalised.

  bool starts_text = false;  // Nothing at all comes before it.
  // The cut before it, for as long as no stage has ended a word there.
  std::optional<Seam> opening;
  bool ends_at_cut = false;

  // Working space, so that a stage need not allocate.
  AlignedText spare_text;
  std::vector<Piece> spare_pieces;

  // Whether a piece is the rest of one in the chunk before.
  bool goes_on(const Piece& piece) const { return opening && piece.begin == 0 && piece.id == kNoToken; }

  // Replaces `text` by what `write(text, out)` appends to `out`.
  template <typename Write>
  void rewrite(const Write& write) {
    spare_text.reset(text.tracked);
    write(std::as_const(text), spare_text);
    std::swap(text, spare_text);
  }

  // Replaces each piece that has no id by those that `split(piece, out)` appends to `out`.
  template <typename Split>
  void split_pieces(const Split& split) {
    spare_pieces.clear();
    for (const Piece& piece : pieces) {
      if (piece.id == kNoToken) {
        split(piece, spare_pieces);
      } else {
        spare_pieces.push_back(piece);
      }
    }
    std::swap(pieces, spare_pieces);
  }

  // Replaces the text of each piece that has no id by what `write(piece, out)` appends to `out`.
  template <typename Write>
  void rewrite_pieces(const Write& write) {
    rewrite([&](const AlignedText& in, AlignedText& out) {
      for (Piece& piece : pieces) {
        const size_t begin = out.bytes.size();
        if (piece.id == kNoToken) {
          write(piece, out);
        } else {
          out.append(in, piece.begin, piece.end);
        }
        piece = {begin, out.bytes.size(), piece.id};
      }
    });
  }
};

}  // namespace fuseline::tokenize
