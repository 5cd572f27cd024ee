/**
 * A binary max-heap by score, then by tie-breaker. The scores are in arrays of their own, so that a comparison
 * dereferences no item. For random scores, an insertion or a deletion takes constant time on average.
 */
export class ScoreHeap<Item> {
  readonly items: Item[] = []
  readonly scores: number[] = []
  readonly tieBreakers: number[] = []
  readonly #onMove: ((item: Item, index: number) => void) | undefined

  /** `onMove` gives each item the index that `deleteAt` needs. */
  constructor(onMove?: (item: Item, index: number) => void) {
    this.#onMove = onMove
  }

  push(item: Item, score: number, tieBreaker: number): void {
    this.#store(this.#siftUp(this.items.length, score, tieBreaker), item, score, tieBreaker)
  }

  /** Requires a non-empty heap. */
  pop(): Item {
    const item = this.items[0]!
    this.deleteAt(0)
    return item
  }

  deleteAt(index: number): void {
    const item = this.items.pop()!
    const score = this.scores.pop()!
    const tieBreaker = this.tieBreakers.pop()!
    if (index === this.items.length) return
    const raisedIndex = this.#siftUp(index, score, tieBreaker)
    this.#store(raisedIndex === index ? this.#siftDown(index, score, tieBreaker) : raisedIndex, item, score, tieBreaker)
  }

  /** Moves lower ancestors down into the vacant `index`, and returns the new vacancy. */
  #siftUp(index: number, score: number, tieBreaker: number): number {
    while (index > 0) {
      const parentIndex = (index - 1) >> 1
      if (this.#isAbove(parentIndex, score, tieBreaker)) break
      this.#move(parentIndex, index)
      index = parentIndex
    }
    return index
  }

  #siftDown(index: number, score: number, tieBreaker: number): number {
    const { length } = this.items
    for (let childIndex = 2 * index + 1; childIndex < length; childIndex = 2 * index + 1) {
      if (
        childIndex + 1 < length &&
        this.#isAbove(childIndex + 1, this.scores[childIndex]!, this.tieBreakers[childIndex]!)
      )
        childIndex++
      if (!this.#isAbove(childIndex, score, tieBreaker)) break
      this.#move(childIndex, index)
      index = childIndex
    }
    return index
  }

  #isAbove(index: number, score: number, tieBreaker: number): boolean {
    const storedScore = this.scores[index]!
    return storedScore === score ? this.tieBreakers[index]! >= tieBreaker : storedScore > score
  }

  #move(fromIndex: number, toIndex: number): void {
    this.#store(toIndex, this.items[fromIndex]!, this.scores[fromIndex]!, this.tieBreakers[fromIndex]!)
  }

  #store(index: number, item: Item, score: number, tieBreaker: number): void {
    this.items[index] = item
    this.scores[index] = score
    this.tieBreakers[index] = tieBreaker
    this.#onMove?.(item, index)
  }
}

type HeapView<Item> = Pick<ScoreHeap<Item>, 'items' | 'scores' | 'tieBreakers'>

/** Reads a heap in descending order, merged with further items. Its cost is independent of the heap's size. */
export class HeapCursor<Item extends object> {
  readonly #heap: HeapView<Item>
  /** Indexes into the heap whose parents have been read, and the further items. */
  readonly #frontier = new ScoreHeap<Item | number>()

  constructor(heap: HeapView<Item>) {
    this.#heap = heap
    this.#pushIndex(0)
  }

  push(item: Item, score: number, tieBreaker: number): void {
    this.#frontier.push(item, score, tieBreaker)
  }

  pop(): Item | undefined {
    if (this.#frontier.items.length === 0) return undefined
    const next = this.#frontier.pop()
    if (typeof next !== 'number') return next
    this.#pushIndex(2 * next + 1)
    this.#pushIndex(2 * next + 2)
    return this.#heap.items[next]
  }

  #pushIndex(index: number): void {
    const { items, scores, tieBreakers } = this.#heap
    if (index < items.length) this.#frontier.push(index, scores[index]!, tieBreakers[index]!)
  }
}
