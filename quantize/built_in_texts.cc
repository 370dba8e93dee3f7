// Texts of the kinds that people embed, rank and classify. They were written for this file, and what they say
// is made up.
#include <array>
#include <string_view>

#include "quantize/built_in.h"

namespace fuseline {
namespace {

struct Written {
  std::string_view text;
  std::string_view query;
};

// clang-format off
constexpr auto kWritten = std::to_array<Written>({
    // Next to nothing. Attention has little to average here, so its results are at their largest.
    {" "}, {"."}, {"a"}, {"?"}, {"7.1"}, {"404"}, {"Yes"}, {"hello"}, {"THANKS!!!"}, {"n/a"},
    {"umbrella"}, {"Lisbon"}, {"red wool socks"}, {"tax return deadline"},

    // Single sentences.
    {"A boy is feeding two goats through a wooden fence."},
    {"Three women in raincoats wait at a bus stop."},
    {"Someone is pouring batter into a hot pan."},
    {"The spotted dog shakes itself dry beside the lake."},
    {"Port workers end nine-day strike after pay deal"},
    {"Floods close mountain road; hundreds of tourists stranded"},
    {"I don't think that's what she meant, but you could always ask."},
    {"It depends on how much time you've got and whether you mind the noise."},
    {"Honestly the best soup I have had all year, and the staff were lovely."},
    {"What a wonderful, funny, big-hearted film. We laughed until we cried!"},
    {"Broke after two days. Support never answered. Do not waste your money."},
    {"The plot is dull, the acting is worse, and it drags on for three miserable hours."},
    {"Shares fell 4.2 percent to $18.75 on Tuesday, the company said in a statement."},
    {"\"We have no plans to withdraw,\" the minister told reporters in Nairobi on Friday."},
    {"lol no way 😂😂 see u at 8?? #weekend @everyone"},
    {"omg my train is late AGAIN 😡 third time this week... https://example.com/status"},

    // Passages, and what someone might ask to find them.
    {"Tides are caused mainly by the Moon, whose pull raises one bulge of water on the near side of the Earth "
     "and leaves another on the far side. Most coasts therefore see two high tides a day, about 12 hours and "
     "25 minutes apart.",
     "why are there two high tides a day"},
    {"Leaves turn yellow in autumn because the tree breaks down their chlorophyll and stores the nitrogen for "
     "spring. The yellow pigments were there all along; the reds are newly made, and are brightest after "
     "sunny days and cold nights.",
     "What makes leaves change colour?"},
    {"To reset the router, hold the recessed button on the back for ten seconds, until the light blinks amber. "
     "All settings, including the Wi-Fi name and password, return to those printed on the label.",
     "router factory reset"},
    {"If the washing machine stops with error E21, the drain is blocked. Switch it off, put a tray under the "
     "flap at the bottom right, unscrew the filter and remove any coins or lint.",
     "washer won't drain error code"},
    {"Soften two onions in butter, add 300 g of rice and stir for a minute. Pour in hot stock a ladle at a "
     "time. After about 18 minutes, beat in the cheese, cover the pan and let it rest.",
     "how long does risotto take to cook"},
    {"Sow tomatoes indoors six weeks before the last frost. Plant them out deeply, 60 cm apart, in the "
     "sunniest spot you have, and water the soil rather than the leaves.",
     "When should I plant tomatoes?"},
    {"The tenant shall give not less than sixty (60) days' written notice. Subject to clause 14(b), the "
     "deposit shall be returned within thirty days, less any sums due for damage other than fair wear and "
     "tear.",
     "notice period for ending a lease"},
    {"Revenue for the third quarter rose 11% to €2.4 billion, while the operating margin narrowed from 9.3% to "
     "8.1% on higher freight costs. The board left the dividend unchanged and lowered its full-year forecast.",
     "Q3 earnings and outlook"},
    {"In a randomised trial of 412 adults with hypertension, systolic pressure fell by 7.9 mmHg (95% CI 5.6 to "
     "10.2; p < 0.001) in the treatment group. Dizziness and dry cough were the most frequent adverse events.",
     "side effects of blood pressure medication"},
    {"We propose a sparse variational method for estimating the posterior over graph structures. On four "
     "benchmarks it matches Markov chain Monte Carlo at a tenth of the cost, and we prove convergence in "
     "O(n log n) steps.",
     "fast Bayesian structure learning"},
    {"Marta Oyelaran (born 3 May 1961 in Leeds) is a British engineer. She joined Halvorsen Marine in Oslo in "
     "1987, advised the United Nations on harbour safety, and later taught at the University of Cape Town.",
     "who is Marta Oyelaran"},
    {"The town was founded in 1274 at a ford on the Danube, and passed to the Habsburgs after the siege of "
     "1529. Under Count Emeric Valdauer it grew rich on salt, until the railway from Vienna to Budapest passed "
     "it by.",
     "history of the salt trade in Austria"},
    {"Rovers came from two goals down to win 3-2 on Saturday, Tomas Akinde heading in the winner in the 89th "
     "minute. They move up to fourth, a point behind Bristol, and travel to Glasgow next week.",
     "who scored the winning goal"},
    {"Police arrested 14 people after protesters blocked the parliament in the capital late on Sunday, "
     "officials said. The president, who faces an election in March, called for calm and promised an inquiry.",
     "protest arrests latest news"},
    {"She had not meant to stay. But the rain kept on, and the old man went on mending his net as though she "
     "were not there, and at last she sat down on the step. \"You knew my mother,\" she said. He did not look "
     "up.",
     "story about a fisherman and a stranger"},
    {"Hi all,\n\nThursday's review is moved to 14:30 in room B. Please send me your slides by noon, and let me "
     "know if you can't make it.\n\nBest regards,\nAccounts",
     "when is the review meeting"},
    {"Lightweight 28 L hiking backpack | ripstop nylon | padded laptop sleeve (fits 15\") | rain cover "
     "included | 52 x 30 x 20 cm, 740 g | Colours: moss, slate, rust | Free returns",
     "waterproof daypack under 1kg"},
    {"## Getting there\n\n- **By air:** 40 minutes from the airport by tram\n- **By car:** leave the A7 at "
     "exit 12\n\nThe museum is open Tuesday to Sunday, 10 am to 6 pm. Children under 12 go free.",
     "museum opening hours"},

    // Code, logs and numbers.
    {"def median(values):\n    ordered = sorted(values)\n    mid = len(ordered) // 2\n    if len(ordered) % 2:\n"
     "        return ordered[mid]\n    return (ordered[mid - 1] + ordered[mid]) / 2\n",
     "python median of a list"},
    {"async function load(url) {\n  const res = await fetch(url);\n  if (!res.ok) throw new Error(`HTTP "
     "${res.status}`);\n  return (await res.json()).items.map((x) => x.id);\n}\n",
     "javascript fetch json example"},
    {"SELECT c.name, SUM(o.total) AS spent FROM customers c JOIN orders o ON o.customer_id = c.id GROUP BY 1 "
     "HAVING SUM(o.total) > 500 ORDER BY spent DESC;",
     "sql top customers by revenue"},
    {R"(<ul class="nav"><li><a href="/cart?id=73&amp;qty=2">Cart</a></li></ul> {"ok": true, "tags": [], "n": null})"},
    {"2031-04-09T22:17:05.331Z ERROR [pool-3] connection refused (errno=111) id=9f3c1ab7-52de retry 4/5"},
    {"Invoice 88213-C: 12 x 4.95 = 59.40; VAT 20% 11.88; total 71.28. Due 30/06/2029. Ref. 0042 7719 3350"},
    {"0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, -3.5e-7"},
    {"f(x) = \\sum_{k=0}^{n} a_k x^k, where α ≤ β and ∫ f dx ≈ 3π/2 ======== --------"},

    // Other languages.
    {"Der Zug nach München fällt heute wegen einer Störung aus. Reisende können ohne Aufpreis die nächste "
     "Verbindung über Nürnberg nehmen.",
     "Zugausfall München"},
    {"La bibliothèque sera fermée du 2 au 16 août. Les livres empruntés peuvent être déposés dans la boîte "
     "près de l'entrée.",
     "horaires d'été de la bibliothèque"},
    {"El ayuntamiento plantará dos mil árboles este año para dar sombra a las calles más calurosas del centro.",
     "¿Cuántos árboles se plantarán?"},
    {"Não consegui entrar na minha conta ontem à noite, e o código de confirmação nunca chegou.",
     "problema para entrar na conta"},
    {"Зимой озеро замерзает, и жители соседних деревень ходят друг к другу прямо по льду.",
     "когда замерзает озеро"},
    {"Müze pazartesi günleri kapalıdır. Bảo tàng đóng cửa vào thứ Hai. Το μουσείο είναι κλειστό τη Δευτέρα."},
    {"这家小店的面条很好吃，价格也不贵，就是中午排队的人太多了。", "附近有什么好吃的"},
    {"明天上午有大雨，气温下降五度左右，出门请带好雨伞。", "明天天气怎么样"},
    {"駅前の新しいカフェは朝七時から開いていて、静かで仕事がしやすい。", "朝早く開くカフェ"},
    {"주문하신 상품은 내일 오후에 도착할 예정입니다.", "배송 언제 오나요"},
    {"يفتح السوق أبوابه في الصباح الباكر ويبيع الخضار والفواكه الطازجة.", "متى يفتح السوق"},
    {"किसानों को उम्मीद है कि इस साल बारिश समय पर आएगी।", "मानसून कब आएगा"},
});
// clang-format on

}  // namespace

std::vector<SampleText> built_in_texts() {
  std::vector<SampleText> texts;
  texts.reserve(kWritten.size());
  for (const auto& [text, query] : kWritten) texts.push_back({std::string(text), std::string(query)});
  return texts;
}

}  // namespace fuseline
