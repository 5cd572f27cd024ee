import type { ChainDatabase } from './database.js'
import type { SideBlock, SideBranches } from './side-branches.js'

/** Why a side block may not become the head: it descends from an invalidated block, or forks below the pinned one. */
export type Exclusion = 'invalid' | 'pinned' | undefined

/** The stored decisions of `setHead` and `invalidate`, which take precedence over weight. */
export class HeadOverrides {
  /** The block of the last `setHead`. */
  pinnedKey: string | undefined
  readonly #db: ChainDatabase
  readonly #sideBranches: SideBranches
  readonly #invalidKeys = new Set<string>()
  /** Makes the cost of a long branch linear. */
  #exclusions = new WeakMap<SideBlock, Exclusion>()

  constructor(db: ChainDatabase, sideBranches: SideBranches) {
    this.#db = db
    this.#sideBranches = sideBranches
    for (const { key, value } of db.overrides.getPublishedRange()) {
      if (value === 'pinned') this.pinnedKey = key
      else this.#invalidKeys.add(key)
    }
  }

  /** Whether the block `key` was invalidated, or is a stored descendant of one that was. */
  isInvalid(key: string): boolean {
    if (this.#invalidKeys.size === 0) return false
    const block = this.#sideBranches.findBlock(key)
    return block === undefined ? this.#invalidKeys.has(key) : this.getExclusion(block) === 'invalid'
  }

  setInvalid(key: string, isInvalid: boolean): void {
    if (this.#invalidKeys.has(key) === isInvalid) return
    this.#invalidKeys[isInvalid ? 'add' : 'delete'](key)
    this.#db.overrides.set(key, isInvalid ? 'invalid' : undefined)
    this.clearExclusions()
  }

  setPinnedKey(key: string | undefined): void {
    if (this.pinnedKey !== undefined) this.#db.overrides.set(this.pinnedKey, undefined)
    if (key !== undefined) this.#db.overrides.set(key, 'pinned')
    this.pinnedKey = key
    this.clearExclusions()
  }

  /** Call it when the pinned block has returned to the best branch. */
  clearExclusions(): void {
    this.#exclusions = new WeakMap()
  }

  getExclusion(block: SideBlock): Exclusion {
    if (this.pinnedKey === undefined && this.#invalidKeys.size === 0) return undefined
    const path: SideBlock[] = []
    let ancestor: SideBlock | undefined = block
    for (
      ;
      ancestor !== undefined && !this.#exclusions.has(ancestor);
      ancestor = this.#sideBranches.findBlock(ancestor.parentKey)
    )
      path.push(ancestor)
    let exclusion = ancestor === undefined ? this.#getForkExclusion(path.at(-1)!) : this.#exclusions.get(ancestor)
    for (const pathBlock of path.reverse()) {
      if (this.#invalidKeys.has(pathBlock.key)) exclusion = 'invalid'
      this.#exclusions.set(pathBlock, exclusion)
    }
    return exclusion
  }

  /** `block` is a child of a block of the best branch. */
  #getForkExclusion(block: SideBlock): Exclusion {
    const pinnedHeight = this.pinnedKey === undefined ? undefined : this.#db.heights.get(this.pinnedKey)
    return block.height <= (pinnedHeight ?? 0) ? 'pinned' : undefined
  }
}
