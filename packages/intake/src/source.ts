/** The origin of submitted items. */
export interface Source {
  /** The route, such as `local`, `relay` or `sync`. */
  via: string
  /** The peer that is penalised if an item is invalid. */
  peer?: string
  /** The check on which `peer` may have forwarded a block without executing it. */
  proof?: 'precheck' | 'signature' | undefined
}

export const LOCAL: Source = Object.freeze({ via: 'local' })

export interface Arrival {
  id: Uint8Array
  item: Uint8Array
  source: Source
}
