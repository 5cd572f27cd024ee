/** The part of the test kit that also runs in a browser, where it is the package's entry point. */
export {
  corruptBlock,
  linkBlock,
  makeBlock,
  makeBranch,
  makeGenesis,
  type BlockContent,
  type BranchOptions
} from './blocks.js'
export * from './memory-chain.js'
export * from './memory-pool.js'
export type { MemorySnapshots, MemorySnapshotsInit } from './memory-snapshots.js'
export * from './waiting.js'
