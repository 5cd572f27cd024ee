export interface Pools {
  local: Uint8Array[]
  remote: Uint8Array[]
  /** The number of `remote` transactions that `local` lacks. */
  missingCount: number
}
