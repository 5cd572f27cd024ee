/** The default of `maxTxBytes`. Bitcoin's standardness limit is 400 kB. */
export const DEFAULT_MAX_TX_BYTES: number = 1024 * 1024

/** The default of `maxBlockBytes`: four times Bitcoin's limit. */
export const DEFAULT_MAX_BLOCK_BYTES: number = 16 * 1024 * 1024

/** The largest result of `signManifest`: sufficient for a post-quantum signature, or a committee's certificate. */
export const MAX_MANIFEST_SIGNATURE_BYTES: number = 4096
