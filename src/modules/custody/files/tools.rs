//! `upload_file` and `get_attachment`.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use crate::domain::{Code, Refusal};
use crate::modules::custody::arguments::must_be;
use crate::modules::custody::call::Call;
use crate::modules::custody::schema::joined;
use crate::server::mcp::PICTURE;

const MAX_TEXT: u64 = 128 << 10;
/// Models take no more than 5 MB of base64.
const MAX_PICTURE: u64 = 3 << 20;
const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

impl Call<'_> {
    pub async fn upload_file(&self) -> Result<Value, Refusal> {
        let bytes = match (self.given.unlimited("text")?, self.given.unlimited("data")?) {
            (Some(text), None) => text.into(),
            (None, Some(data)) => {
                let unwrapped = String::from_iter(data.split_ascii_whitespace());
                STANDARD_NO_PAD
                    .decode(unwrapped.trim_end_matches('='))
                    .map_err(|_| must_be("data", "base64"))?
            }
            _ => {
                return Err(Refusal::invalid(
                    "Give the file's contents in either `text` or `data`.",
                ));
            }
        };
        let (name, mut body) = (self.given.required("name")?, Vec::<u8>::into(bytes));
        Ok(json!({ "attachment": self.custody.files.keep(self.context, name, &mut body).await? }))
    }

    pub async fn get_attachment(&self) -> Result<Value, Refusal> {
        let index = self.given.whole_number("index")?.map_or(0, |it| it as usize);
        let (attached, channel) =
            self.relay.attached(self.given.event_id()?, self.given.named_channel()?, index).await?;
        let picture = attached.media_type.as_deref().filter(|it| PICTURES.contains(it));
        let limit = if picture.is_some() { MAX_PICTURE } else { MAX_TEXT };
        let unseen = json!({ "note": "It is not a small picture or text. Save it with `keystile download EVENT_ID --index N`." });
        if attached.size.is_some_and(|size| size > limit) {
            return Ok(joined(attached.describe(), unseen));
        }
        let (file, _place, _) = self.relay.download(&attached, channel).await?;
        let about = joined(attached.describe(), json!({ "size": file.size }));
        if file.size > limit || self.context.held().try_grow(2 * file.size as usize).is_none() {
            return Ok(joined(about, unseen));
        }
        let parts: Result<Vec<_>, _> = file.parts().try_collect().await;
        let bytes = parts
            .map_err(|_| {
                Refusal::new(Code::Internal, "The file cannot be read back. Tell your operator.")
            })?
            .concat();
        let contents = match (picture, str::from_utf8(&bytes)) {
            (Some(kind), _) => {
                json!({ PICTURE: { "data": STANDARD.encode(&bytes), "type": kind } })
            }
            (None, Ok(text)) if !text.contains('\0') => json!({ "text": text }),
            (None, _) => unseen,
        };
        Ok(joined(about, contents))
    }
}
