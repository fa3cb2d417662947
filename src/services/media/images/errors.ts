import { Data } from "effect";

/** The source cannot be sent. The same source and limits would be refused again. */
export class ImageRefused extends Data.TaggedError("ImageRefused")<{ readonly reason: string }> {}

/** The source was not judged, for a reason that lies outside it and so must not be remembered. */
export class ImageSkipped extends Data.TaggedError("ImageSkipped")<{ readonly reason: string }> {}
