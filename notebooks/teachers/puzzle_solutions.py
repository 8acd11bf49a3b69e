"""SPOILERS: a solution to each puzzle, under the puzzle's name. Run this file to check them all."""

import playground as pg

# Threads and grids


@pg.kernel
def odd_numbers(out):
    t = pg.thread_id()
    out[t] = 2 * t + 1


@pg.kernel
def fahrenheit(celsius, out):
    i = pg.global_id()
    out[i] = celsius[i] * 1.8 + 32


@pg.kernel
def mirror(x, out):
    i = pg.global_id()
    if i < len(x):
        out[i] = x[len(x) - 1 - i]


@pg.kernel
def gaps(times, out):
    i = pg.global_id()
    if i < len(out):
        out[i] = times[i + 1] - times[i]


@pg.kernel
def quarter_turn(image, out):
    col, row = pg.global_id(0), pg.global_id(1)
    rows, cols = image.shape
    if row < rows and col < cols:
        out[cols - 1 - col, row] = image[row, col]


@pg.kernel
def clip(x, limit):
    for i in range(pg.global_id(), len(x), pg.grid_dim() * pg.block_dim()):
        x[i] = max(-limit, min(x[i], limit))


# Global memory


@pg.kernel
def crossfade(a, b, out):
    for i in range(pg.global_id(), len(out), pg.grid_dim() * pg.block_dim()):
        out[i] = 0.25 * a[i] + 0.75 * b[i]


@pg.kernel
def negative(image, out):
    col, row = pg.global_id(0), pg.global_id(1)
    if row < image.shape[0] and col < image.shape[1]:
        out[row, col] = 255 - image[row, col]


@pg.kernel
def mono(sound, out):
    i = pg.global_id()
    if i < len(out):
        left, right = pg.load_vector(sound, (i, 0), 2)
        out[i] = (left + right) / 2


# Shared memory


@pg.kernel
def palette(colours, codes, out):
    t, i = pg.thread_id(), pg.global_id()
    table = pg.shared(256)
    table[t] = colours[t]
    pg.barrier()
    if i < len(codes):
        out[i] = table[codes[i]]


@pg.kernel
def smooth(x, out):
    t, i = pg.thread_id(), pg.global_id()
    s = pg.shared(132)
    for k in range(t, 132, 128):
        s[k] = x[max(0, min(128 * pg.block_id() + k - 2, len(x) - 1))]
    pg.barrier()
    if i < len(x):
        out[i] = (s[t] + 4 * s[t + 1] + 6 * s[t + 2] + 4 * s[t + 3] + s[t + 4]) / 16


@pg.kernel
def life(board, out):
    x, y = pg.thread_id(0), pg.thread_id(1)
    top, left = 16 * pg.block_id(1), 16 * pg.block_id(0)
    rows, cols = board.shape
    tile = pg.shared((18, 18), pg.i32)
    for slot in range(16 * y + x, 18 * 18, 256):
        i, j = divmod(slot, 18)
        row, col = top + i - 1, left + j - 1
        tile[i, j] = board[row, col] if 0 <= row < rows and 0 <= col < cols else 0
    pg.barrier()
    if top + y < rows and left + x < cols:
        alive = tile[y + 1, x + 1]
        neighbours = sum([tile[y + i, x + j] for i in range(3) for j in range(3)]) - alive
        out[top + y, left + x] = neighbours == 3 or (neighbours == 2 and alive == 1)


@pg.kernel
def quick_turn(image, out):
    x, y = pg.thread_id(0), pg.thread_id(1)
    top, left = 32 * pg.block_id(1), 32 * pg.block_id(0)
    rows, cols = image.shape
    tile = pg.shared((32, 33), pg.i32)
    if top + y < rows and left + x < cols:
        tile[y, x] = image[top + y, left + x]
    pg.barrier()
    if top + x < rows and left + y < cols:
        out[cols - 1 - (left + y), top + x] = tile[x, y]


@pg.kernel
def landslide(votes, out):
    t, town = pg.thread_id(), pg.global_id()
    tally = pg.shared((8, 64), pg.i32)
    if town < len(out):
        for party in range(8):
            tally[party, t] = 0
        for voter in range(votes.shape[0]):
            tally[votes[voter, town], t] += 1
        out[town] = max([tally[party, t] for party in range(8)])


# Barriers


@pg.kernel
def standings(scores, out):
    heat, t = pg.block_id(), pg.thread_id()
    everyone = pg.shared(pg.block_dim(), pg.i32)
    everyone[t] = scores[heat, t]
    pg.barrier()
    place = 1
    for other in range(pg.block_dim()):
        place += everyone[other] > everyone[t]
    out[heat, t] = place


@pg.kernel
def rebase(prices, out):
    i = pg.global_id()
    opening = pg.shared(1)
    if pg.thread_id() == 0:
        opening[0] = prices[i]
    pg.barrier()
    if i < len(prices):
        out[i] = 100 * prices[i] / opening[0]


@pg.kernel
def cooling_ring(heat, steps, out):
    t, n = pg.thread_id(), pg.block_dim()
    ring = pg.shared((2, n))
    ring[0, t] = heat[t]
    for step in range(steps):
        pg.barrier()
        old = step % 2
        ring[1 - old, t] = (ring[old, (t - 1) % n] + ring[old, t] + ring[old, (t + 1) % n]) / 3
    out[t] = ring[steps % 2, t]


# Reductions, shuffles and scans


@pg.kernel
def spread(x, out):
    t = pg.thread_id()
    low, high = pg.shared(256), pg.shared(256)
    low[t] = high[t] = x[min(pg.global_id(), len(x) - 1)]
    for step in range(8):
        pg.barrier()
        half = 128 >> step
        if t < half:
            low[t] = min(low[t], low[t + half])
            high[t] = max(high[t], high[t + half])
    if t == 0:
        out[pg.block_id()] = high[0] - low[0]


@pg.kernel
def lengths(vectors, out):
    row, lane = pg.block_id(), pg.thread_id()
    total = 0.0
    for col in range(lane, vectors.shape[1], 32):
        value = vectors[row, col]
        total += value * value
    for n in (16, 8, 4, 2, 1):
        total += pg.shuffle_down(total, n)
    if lane == 0:
        out[row] = pg.sqrt(total)


@pg.kernel
def rainy_days(rain, out):
    i = pg.global_id()
    word = pg.ballot(i < len(rain) and rain[i] > 0)
    if i % 32 == 0 and i < len(rain):
        out[i // 32] = word


@pg.kernel
def personal_best(jumps, out):
    row, lane = pg.block_id(), pg.thread_id()
    inside = lane < jumps.shape[1]
    best = jumps[row, lane] if inside else 0.0
    for n in (1, 2, 4, 8, 16):
        best = max(best, pg.shuffle_up(best, n))
    if inside:
        out[row, lane] = best


@pg.kernel
def balance(payments, out):
    row, t = pg.block_id(), pg.thread_id()
    warp, lane = divmod(t, 32)
    inside = t < payments.shape[1]
    total = payments[row, t] if inside else 0
    for n in (1, 2, 4, 8, 16):
        earlier = pg.shuffle_up(total, n)
        if lane >= n:
            total += earlier
    totals = pg.shared(8, pg.i32)
    if lane == 31:
        totals[warp] = total
    pg.barrier()
    for other in range(warp):
        total += totals[other]
    if inside:
        out[row, t] = total


# Atomics


@pg.kernel
def league(team, points, totals):
    i = pg.global_id()
    if i < len(team):
        pg.atomic_add(totals, team[i], points[i])


@pg.kernel
def letters(text, counts):
    t, i = pg.thread_id(), pg.global_id()
    own = pg.shared(26, pg.i32)
    if t < 26:
        own[t] = 0
    pg.barrier()
    if i < len(text):
        pg.atomic_add(own, text[i], 1)
    pg.barrier()
    if t < 26:
        pg.atomic_add(counts, t, own[t])


@pg.kernel
def first_alarm(levels, limit, first):
    t, i = pg.thread_id(), pg.global_id()
    alarms = pg.shared(128, pg.i32)
    alarms[t] = i if i < len(levels) and levels[i] > limit else len(levels)
    pg.barrier()
    if t == 0:
        earliest = alarms[0]
        for other in range(1, 128):
            earliest = min(earliest, alarms[other])
        pg.atomic_min(first, 0, earliest)


# Matrix products


def element_or_zero(matrix, row, col):
    return matrix[row, col] if row < matrix.shape[0] and col < matrix.shape[1] else 0.0


@pg.kernel
def product(a, b, out):
    col, row = pg.global_id(0), pg.global_id(1)
    if row < out.shape[0] and col < out.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        out[row, col] = total


@pg.kernel
def product_shared(a, b, out):
    x, y = pg.thread_id(0), pg.thread_id(1)
    col, row = pg.global_id(0), pg.global_id(1)
    a_tile, b_tile = pg.shared((16, 16)), pg.shared((16, 16))
    total = 0.0
    for start in range(0, a.shape[1], 16):
        a_tile[y, x] = element_or_zero(a, row, start + x)
        b_tile[y, x] = element_or_zero(b, start + y, col)
        pg.barrier()
        for k in range(16):
            total += a_tile[y, k] * b_tile[k, x]
        pg.barrier()  # Nobody refills a tile that is still being read.
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = total


@pg.kernel
def product_registers(a, b, out):
    x, y = pg.thread_id(0), pg.thread_id(1)
    col, row = 32 * pg.block_id(0) + x, 32 * pg.block_id(1) + y
    a_tile, b_tile = pg.shared((32, 16)), pg.shared((16, 32))
    corners = [(i, j) for i in range(2) for j in range(2)]
    totals = [[0.0, 0.0], [0.0, 0.0]]
    for start in range(0, a.shape[1], 16):
        for half in (0, 16):
            a_tile[y + half, x] = element_or_zero(a, row + half, start + x)
            b_tile[y, x + half] = element_or_zero(b, start + y, col + half)
        pg.barrier()
        for k in range(16):
            left = a_tile[y, k], a_tile[y + 16, k]
            right = b_tile[k, x], b_tile[k, x + 16]
            for i, j in corners:
                totals[i][j] += left[i] * right[j]
        pg.barrier()
    for i, j in corners:
        if row + 16 * i < out.shape[0] and col + 16 * j < out.shape[1]:
            out[row + 16 * i, col + 16 * j] = totals[i][j]


# Tiles


@pg.tile_kernel
def dead_zone(x, out):
    i = pg.block_id()
    tile = pg.load(x, (i,), (128,))
    pg.store(out, (i,), pg.where(abs(tile) < 0.25, 0.0, tile))


@pg.tile_kernel
def warmest(readings, out):
    i = pg.block_id()
    tile = pg.load(readings, (i, 0), (8, 64), fill=float("-inf"))
    pg.store(out, (i,), pg.max(tile, axis=1))


@pg.tile_kernel
def distances(p, q, out):
    i, j = pg.block_id(0), pg.block_id(1)
    total = pg.zeros((32, 32))
    for k in range(pg.cdiv(p.shape[1], 16)):
        ps, qs = pg.load(p, (i, k), (32, 16)), pg.load(q, (j, k), (32, 16))
        total += pg.sum(ps * ps, axis=1)[:, None] + pg.sum(qs * qs, axis=1)[None, :]
        total -= 2 * pg.dot(ps, qs.T)
    pg.store(out, (i, j), total)


if __name__ == "__main__":
    for name in pg.puzzles.names():
        print(pg.puzzles.check(globals()[name]))
