import { refused, sleep } from '@chainmesh/core'
import { MemoryChain } from '@chainmesh/testkit'

/** A chain whose imports can be slow, refused or failing, as on a real node with a local problem. */
export class FaultyChain extends MemoryChain {
  /** The virtual time that each new block takes to import. */
  importMs = 0
  /** Receives a block, and returns a verdict that replaces its import, or throws. */
  intercept = () => undefined
  #clock
  #pendingImport = Promise.resolve()

  constructor(clock, init) {
    super(init)
    this.#clock = clock
  }

  /** Imports one block at a time, as a store does. */
  import(blocks, links) {
    const verdicts = this.#pendingImport.then(async () => this.#importEach(blocks, links))
    this.#pendingImport = verdicts.catch(() => {})
    return verdicts
  }

  /** Adds the node's own blocks, at once. */
  produce(blocks) {
    return super.import(blocks)
  }

  async #importEach(blocks, links) {
    const verdicts = []
    for (const [index, block] of blocks.entries()) {
      const link = links?.[index] ?? this.link(block)
      const isNew = link !== undefined && this.get(link.hash) === undefined && this.get(link.parent) !== undefined
      if (isNew && this.importMs > 0) await sleep(this.#clock, this.importMs)
      verdicts.push((isNew ? this.intercept(block) : undefined) ?? (await super.import([block], link && [link]))[0])
      if (!['accepted', 'known', 'stored'].includes(verdicts.at(-1).outcome)) break
    }
    return verdicts
  }
}

export const FUTURE_BLOCK = refused('FUTURE_BLOCK', 'the block is ahead of the local clock')
