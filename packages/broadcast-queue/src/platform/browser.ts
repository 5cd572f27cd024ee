/** The exports of `node.ts`, for a page or a worker. */
export function cloneContext<Context>(context: Context): Context {
  return structuredClone(context)
}

/** The warning depends on `NODE_ENV`, and recommends LMDB. A browser has neither. */
export function warnOfMemoryStore(): void {}
