"""What students write: the likely mistakes on each puzzle, and right answers unlike ours.

An attempt is the starter, a whole kernel, or edits to the solution: old text, new text, and so on.
"""

STARTER = None

NAIVE_TURN = """
def quick_turn(image, out):
    col, row = pg.global_id(0), pg.global_id(1)
    if row < image.shape[0] and col < image.shape[1]:
        out[image.shape[1] - 1 - col, row] = image[row, col]
"""
ONE_THREAD_SPREAD = """
def spread(x, out):
    s = pg.shared(256)
    s[pg.thread_id()] = x[min(pg.global_id(), len(x) - 1)]
    pg.barrier()
    if pg.thread_id() == 0:
        low = high = s[0]
        for value in s:
            low, high = min(low, value), max(high, value)
        out[pg.block_id()] = high - low
"""
SCAN_IN_SHARED = """
def balance(payments, out):
    row, t = pg.block_id(), pg.thread_id()
    s = pg.shared(256, pg.i32)
    s[t] = payments[row, t] if t < payments.shape[1] else 0
    for step in range(8):
        pg.barrier()
        earlier = s[t - (1 << step)] if t >= 1 << step else 0
        pg.barrier()
        s[t] += earlier
    if t < payments.shape[1]:
        out[row, t] = s[t]
"""
SPREAD_BY_SHUFFLES = """
def spread(x, out):
    t, s = pg.thread_id(), pg.shared((2, 8))
    low = high = x[min(pg.global_id(), len(x) - 1)]
    for n in (16, 8, 4, 2, 1):
        low, high = min(low, pg.shuffle_down(low, n)), max(high, pg.shuffle_down(high, n))
    if t % 32 == 0:
        s[0, t // 32], s[1, t // 32] = low, high
    pg.barrier()
    if t == 0:
        for warp in range(8):
            low, high = min(low, s[0, warp]), max(high, s[1, warp])
        out[pg.block_id()] = high - low
"""
ALARM_BY_BALLOT = """
def first_alarm(levels, limit, first):
    i = pg.global_id()
    alarm = i < len(levels) and levels[i] > limit
    earlier = pg.ballot(alarm) & ((1 << i % 32) - 1)
    if alarm and earlier == 0:
        pg.atomic_min(first, 0, i)
"""
DISTANCES_BY_COLUMNS = """
def distances(p, q, out):
    i, j, total = pg.block_id(0), pg.block_id(1), pg.zeros((32, 32))
    for k in range(p.shape[1]):
        gap = pg.load(p, (i, k), (32, 1)) - pg.load(q, (j, k), (32, 1)).T
        total += gap * gap
    pg.store(out, (i, j), total)
"""

NO_BARRIER = "pg.barrier()", ""
SWAPPED = "col, row =", "row, col ="
CLAMP = "max(-limit, min(x[i], limit))"
READING = "x[min(pg.global_id(), len(x) - 1)]"
UNCHANGED = "It still has the value that it started with"
REPEATS = "Every access counts"
REPEATED_STORES = "Each thread runs the whole kernel"
SKIPPED_WRITE = "whether a guard skips that write"

# For each puzzle: the mistake, the report's reason, and words of the report.
MISTAKES = {
    "odd_numbers": [
        (("out[t]", "for t in range(len(out)): out[t]"), "budget", REPEATED_STORES),
        (("+ 1", "- 1"), "wrong", "`out[0]` is -1, and should be 1"),
        (("out[t]", "out"), "unwritten", "such as `out[index] = value`"),
        (("thread_id()", "thread_id"), "compile", "call it, with parentheses"),
    ],
    "fahrenheit": [
        (("out[i]", "for i in range(len(out)): out[i]"), "budget", REPEATED_STORES),
        (("global_id", "thread_id"), "unwritten", "No thread writes"),
        (("out[i]", "celsius[i]"), "input", "the kernel changed `celsius[0]`"),
        (("celsius[i]", "celsius"), "compile", "one element at a time"),
    ],
    "mirror": [
        (("if i < len(x)", "for i in range(len(x))"), "budget", REPEATED_STORES),
        (("i < len(x)", "True"), "bounds", "guard the access, as in `if len(x) - 1 - i >= 0:`"),
        (("i < len(x)", "i > len(x) + 999"), "unwritten", "a guard keeps every thread"),
        (("- 1 - i", "- i"), "bounds", "otherwise correct the index"),
        (("len(x) - 1 - i", "-i - 1"), "bounds", "subtract from len(x) - 1"),
    ],
    "gaps": [
        (("if i < len(out)", "for i in range(len(out))"), "budget", REPEATED_STORES),
        (STARTER, "bounds", "as in `if i - 1 >= 0:`; otherwise correct the index"),
        (("len(out)", "len(times)"), "bounds", "`if 0 <= i + 1 < len(times):`"),
        (("len(out)", "len(out) - 1"), "unwritten", "No thread writes 1 of the"),
    ],
    "quarter_turn": [
        (("out[cols", "for row in range(rows): out[cols"), "budget", REPEATED_STORES),
        (("cols - 1 - col, row", "col, rows - 1 - row"), "wrong", "2 right (.), 868 wrong"),
        (("row < rows and ", ""), "bounds", "`if 0 <= row < image.shape[0]:`"),
        (("cols - 1 - col, row", "row, cols - 1 - col"), "bounds", "or their order"),
        (SWAPPED, "unwritten", "No thread writes"),
    ],
    "clip": [
        ((CLAMP, "min(x[i], limit)"), "wrong", UNCHANGED),
        ((f"x[i] = {CLAMP}", "if x[i] > limit: x[i] = limit"), "wrong", UNCHANGED),
        (("pg.grid_dim() *", "999 *"), "unwritten", "that must change, starting at `x[128]`"),
        (("pg.grid_dim() * ", ""), "race", "meant for one thread, correct the indices"),
        (("max(", "pg.max("), "compile", "Python's own max"),
    ],
    "crossfade": [
        (STARTER, "budget", "Too many sectors"),
        (("pg.grid_dim() * ", ""), "budget", "work that several threads repeat"),
    ],
    "negative": [
        (STARTER, "budget", "Too many sectors"),
        (("image[row, col]", "image[col, row]"), "wrong", "55 right (.), 2,346 wrong"),
    ],
    "mono": [
        (("pg.load_vector(sound, (i, 0), 2)", "sound[i]"), "budget", "the stride is 8 bytes"),
        (("(i, 0)", "i"), "compile", "an integer for each axis"),
        (("i < len(out)", "True"), "bounds", "`if 0 <= i < sound.shape[0]:`"),
    ],
    "palette": [
        (("table[t] =", "if i < len(codes): table[t] ="), "uninitialized", SKIPPED_WRITE),
        (("table[codes[i]]", "colours[codes[i]]"), "budget", "scattered"),
        (NO_BARRIER, "race", "between line 4 and line 7"),
    ],
    "smooth": [
        (("range(t, 132,", "range(t, 128,"), "uninitialized", "s[128]"),
        (("max(0,", "max(-9,"), "bounds", "one at an edge"),
        (NO_BARRIER, "race", "between line 5 and line 8"),
    ],
    "life": [
        (("0 <= row < rows and 0", "row < rows and 0"), "bounds", "`if row >= 0:`"),
        ((" - alive", ""), "wrong", "should be"),
        (("top, left =", "left, top ="), "unwritten", "No thread writes"),
    ],
    "quick_turn": [
        (("(32, 33)", "(32, 32)"), "budget", "32-way bank conflict"),
        (NAIVE_TURN, "budget", "Too many sectors"),
        (("= tile[x, y]", "= tile[y, x]"), "uninitialized", "reads tile["),
    ],
    "landslide": [
        (STARTER, "budget", "in landslide (landslide.py, line 8)"),
        (("(8, 64)", "(8, 65)"), "budget", "different words of one bank"),
        (("tally[party, t] =", "tally[t, party] ="), "bounds", "or their order"),
    ],
    "standings": [
        (STARTER, "race", "between line 4 and line 7"),
        (("place +=", "pg.barrier(); place +="), "budget", "Too many barriers"),
        (("everyone[other]", "scores[heat, other]"), "budget", REPEATS),
    ],
    "rebase": [
        (STARTER, "barrier", "move the barrier out of the branch"),
        (NO_BARRIER, "race", "between line 5 and line 8"),
        (("pg.thread_id() == 0", "i == 0"), "uninitialized", "block 1 reads opening[0]"),
    ],
    "cooling_ring": [
        (STARTER, "race", "split line 7"),
        (("/ 3", "/ 3; pg.barrier()"), "budget", "Too many barriers"),
        (("steps % 2, t", "0, t"), "wrong", "should be"),
        (("(t - 1) % n", "t - 1"), "bounds", "only a literal index"),
    ],
    "spread": [
        ((READING, "x[i] if (i := pg.global_id()) < len(x) else 0.0"), "wrong", "should be"),
        (ONE_THREAD_SPREAD, "budget", "Too many shared wavefronts"),
        (("low[t] = high", "if pg.global_id() < len(x): low[t] = high"), "uninitialized", "low["),
        (("low[t] = high[t] =", f"low[t] = {READING}; high[t] ="), "budget", REPEATS),
    ],
    "lengths": [
        (("total += pg", "if lane < n: total += pg"), "barrier", "have the whole warp shuffle"),
        (("lane == 0", "True"), "race", "let one thread do it"),
        (("value * value", "value * vectors[row, col]"), "budget", REPEATS),
    ],
    "rainy_days": [
        (("rain[i] > 0", "rain[i] >= 0"), "wrong", "should be"),
        ((" and i < len(rain):", ":"), "bounds", "`if 0 <= i // 32 < len(out):`"),
        (("i % 32 == 0", "pg.thread_id() == 0"), "unwritten", "starting at `out[1]`"),
    ],
    "personal_best": [
        ((", 8, 16)", ", 8)"), "wrong", "`out[0, 16]`"),
        (("best = max", "if lane >= n: best = max"), "barrier", "not taking part"),
        ((" if inside else 0.0", ""), "bounds", "`if 0 <= lane < jumps.shape[1]:`"),
    ],
    "balance": [
        (("lane >= n", "lane >= 0"), "wrong", "15 right (.), 463 wrong"),
        (SCAN_IN_SHARED, "budget", "Too many barriers"),
        (NO_BARRIER, "race", "between line 12 and line 15"),
    ],
    "league": [
        (STARTER, "race", "pg.atomic_add"),
        (("totals, team[i]", "totals[team[i]]"), "compile", "(tensor, index, value, mask=...)"),
        (("points[i]", "1"), "wrong", "should be"),
    ],
    "letters": [
        (("own[t] = 0", "pass"), "uninitialized", "own["),
        (("add(own,", "add(counts,"), "budget", "global atomic bytes"),
        (("pg.atomic_add(own, text[i], 1)", "own[text[i]] += 1"), "race", "pg.atomic_add"),
        (("pg.atomic_add(counts, t, own[t])", "counts[t] += own[t]"), "race", "pg.atomic_add"),
    ],
    "first_alarm": [
        (("t == 0", "True"), "budget", "Too many atomics"),
        (("else len(levels)", "else 0"), "wrong", "`first[0]` is 0"),
        (("atomic_min", "atomic_max"), "wrong", "`first[0]`"),
        (("pg.atomic_min(first, 0, earliest)", "first[0] = earliest"), "race", "an atomic"),
    ],
    "product": [
        (("col] = total", "col] += total"), "wrong", "held before, which is junk"),
        (SWAPPED, "unwritten", "No thread writes"),
        (("b[k, col]", "b[col, k]"), "bounds", "or their order"),
    ],
    "product_shared": [
        (("pg.barrier()  #", "#"), "race", "before the loop's next iteration"),
        (("a_tile[y, x] =", "if row < len(a): a_tile[y, x] ="), "uninitialized", SKIPPED_WRITE),
        (("b_tile[k, x]", "b_tile[x, k]"), "wrong", "should be"),
    ],
    "product_registers": [
        (("left[i] *", "a_tile[y + 16 * i, k] *"), "budget", "Too many shared load bytes"),
        (("32 * pg.block_id(0) + x", "pg.global_id(0)"), "unwritten", "No thread writes"),
    ],
    "dead_zone": [
        (("block_id()", "block_id() * 128"), "unwritten", "starting at `out[128]`"),
        (("abs(tile) < 0.25", "-0.25 < tile < 0.25"), "compile", "conditions with & and |"),
        (("pg.store(out, (i,), ", "out = ("), "unwritten", "`pg.store(out, index, tile)`"),
    ],
    "warmest": [
        (STARTER, "wrong", "is 0, and should be -"),
        (("-inf", "inf"), "wrong", "is inf, and should be -"),
        (("pg.max", "max"), "compile", "reduce a tile with pg.min or pg.max"),
    ],
    "distances": [
        (("pg.cdiv(p.shape[1], 16)", "p.shape[1] // 16"), "wrong", "should be"),
        (("qs.T", "qs"), "compile", ".T transposes a tile"),
        (("i, j =", "j, i ="), "unwritten", "No thread writes"),
    ],
}

OTHER_ANSWERS = [
    ("fahrenheit", (" * 1.8 + 32", "; out[i] *= 1.8; out[i] += 32")),
    ("mirror", ("x[len(x) - 1 - i]", "x[::-1][i]")),
    ("clip", ("x[i] = ", "if abs(x[i]) > limit: x[i] = ")),
    ("quick_turn", ("33", "32", "tile[y, x]", "tile[y, x ^ y]", "tile[x, y]", "tile[x, y ^ x]")),
    ("rebase", ("opening =", "if i >= len(prices): return\n    opening =")),
    ("spread", SPREAD_BY_SHUFFLES),
    ("lengths", ("shuffle_down", "shuffle_xor", "lane == 0", "True")),
    ("rainy_days", ("i % 32 == 0 and ", "")),
    ("letters", ("pg.atomic_add(counts", "if own[t]: pg.atomic_add(counts")),
    ("first_alarm", ALARM_BY_BALLOT),
    ("dead_zone", ("pg.where(abs(tile) < 0.25, 0.0, tile)", "tile * (abs(tile) >= 0.25)")),
    ("distances", DISTANCES_BY_COLUMNS),
]
